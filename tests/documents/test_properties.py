"""Any input is either refused with our own error, or loads to something that survives a dump."""

import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from numasched.errors import InvalidFleet, InvalidRequest
from numasched.formats import dump, load_flavors, load_fleet, load_image, load_request
from numasched.formats._documents.dump import to_json, to_yaml
from numasched.formats._documents.yaml_reader import parse_yaml
from tests.documents.samples import EVERY_KEY
from tests.documents.test_request import GLANCE, LISTED, PROPERTIES, SHOWN

pytestmark = pytest.mark.filterwarnings("ignore::numasched.errors.NumaschedWarning")
more_examples = settings(max_examples=3 * settings.default.max_examples)

FLEET = dump(load_fleet(EVERY_KEY))
REQUEST = FLEET["hosts"][0]["allocations"][0]["request"]
DOCUMENTS = [
    (load_fleet, InvalidFleet, FLEET),
    (load_request, InvalidRequest, REQUEST),
    (load_flavors, InvalidRequest, [SHOWN, LISTED]),
    (load_image, InvalidRequest, GLANCE | {"properties": PROPERTIES}),
]

words = st.sampled_from(
    ["no", "1e3", "0710", "1.10", "0-3", "^1", "null", "<<", "a='1'", "8", "0000:41:00.1"]
)
texts = words | st.text(max_size=8)
finite = st.floats(allow_nan=False, allow_infinity=False)
singles = st.none() | st.booleans() | st.integers(-2, 9) | st.integers(-(10**17), 10**17) | finite | texts


def nestings(leaves, keys):
    return st.recursive(
        leaves,
        lambda part: st.lists(part, max_size=3) | st.dictionaries(keys, part, max_size=3),
        max_leaves=8,
    )


plain_data = nestings(singles, texts)
oddities = (
    st.floats() | st.integers() | st.binary(max_size=3) | st.datetimes() | st.just("\ud800") | st.fractions()
)
any_data = nestings(singles | oddities, singles | oddities)


def places_in(data, path=()):
    if isinstance(data, dict | list):
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            yield (*path, key)
            yield from places_in(item, (*path, key))


@st.composite
def damaged(draw, document):
    """The document with one value replaced, removed or put under another key."""
    document = parent = json.loads(json.dumps(document))
    *steps, key = draw(st.sampled_from(list(places_in(document))))
    for step in steps:
        parent = parent[step]
    change = draw(st.sampled_from(["replace", "replace", "remove", "move"]))
    if change == "replace":
        parent[key] = draw(singles | any_data)
    elif change == "remove":
        del parent[key]
    elif isinstance(parent, dict):
        parent[draw(singles | oddities)] = parent.pop(key)
    else:
        parent.append(parent[key])
    return document


@st.composite
def mistyped(draw, text):
    start = draw(st.integers(0, len(text)))
    typed = draw(st.text(" \t\n:-,[]{}&*!|>'\"#%?<\\0a", max_size=4) | st.text(max_size=2))
    return text[:start] + typed + text[start + draw(st.integers(0, 12)) :]


def check(load, error, source):
    try:
        loaded = load(source)
    except error as refusal:
        assert str(refusal).isprintable()
    else:
        again = load(json.loads(json.dumps(dump(loaded), allow_nan=False)))
        assert again == loaded and hash(again) == hash(loaded)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "document"


@pytest.mark.parametrize(("load", "error", "document"), DOCUMENTS)
@more_examples
@given(data=st.data())
def test_a_damaged_document_is_refused_or_survives_a_dump(load, error, document, data):
    check(load, error, data.draw(damaged(document)))


@more_examples
@given(text=mistyped(EVERY_KEY.read_text()) | mistyped(to_json(FLEET)))
def test_a_mistyped_file_is_refused_or_survives_a_dump(scratch, text):
    scratch.write_text(text, encoding="utf-8")
    check(load_fleet, InvalidFleet, scratch)


@given(content=st.binary(max_size=40) | st.text(" \n:-,[]{}&*!|>'\"#%?<\\0au", max_size=20).map(str.encode))
def test_any_file_is_refused_or_survives_a_dump(scratch, content):
    scratch.write_bytes(content)
    for load, error, _ in DOCUMENTS:
        check(load, error, scratch)


@more_examples
@given(plain_data)
def test_what_we_write_reads_back_the_same_in_our_reader_and_in_others(data):
    data = {"data": data}
    text = to_yaml(data)
    assert (
        repr(parse_yaml(text)) == repr(yaml.safe_load(text)) == repr(json.loads(to_json(data))) == repr(data)
    )


@given(plain_data)
def test_what_pyyaml_writes_reads_back_the_same(data):
    assert repr(parse_yaml(yaml.safe_dump([data], sort_keys=False))) == repr([data])
