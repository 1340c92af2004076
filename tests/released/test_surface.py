import inspect

import pytest

from doc._reference import public_objects
from tests.released.surface import keeps, promises, surface


def test_everything_that_was_released_is_still_there():
    now = surface()
    assert [one for one in sorted(promises() - now) if not any(keeps(line, one) for line in now)] == []


def test_nothing_becomes_public_by_accident():
    assert sorted(surface() - promises()) == [], "if it is meant, run: python -m tests.released.surface"


@pytest.mark.parametrize(
    ("line", "kept"),
    [
        ("call f: a b=1 c=2", True),
        ("call f: a b=1 *c", False),
        ("call f: a b=12", False),
        ("call f: a", False),
    ],
)
def test_only_an_optional_parameter_keeps_a_calls_promise(line, kept):
    assert keeps(line, "call f: a b=1") is kept


def test_every_public_class_and_function_is_documented():
    found = [(name, value) for _, objects in public_objects() for name, value in objects.items()]
    assert [name for name, value in found if callable(value) and not inspect.getdoc(value)] == []
