import inspect

import pytest

from doc._reference import public_modules, public_objects
from tests.released.surface import keeps, promises, surface


def test_everything_that_was_released_is_still_there():
    now = surface()
    assert [one for one in sorted(promises() - now) if not any(keeps(line, one) for line in now)] == []


def test_nothing_becomes_public_by_accident():
    assert sorted(surface() - promises()) == [], "if it is meant, run: python -m tests.released.surface"


def test_no_package_lends_a_public_name_to_one_of_its_private_parts():
    lent = [
        f"{package.__name__}.{name}"
        for package in public_modules()
        for name, value in vars(package).items()
        if getattr(value, "__module__", "").startswith(f"{package.__name__}._") and name != "on_first_use"
        if not name.startswith("_") and name not in package.__all__
    ]
    assert lent == []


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
