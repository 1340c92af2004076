import importlib.util

import pytest

from tests.manual.pages import run_page
from tests.shared import ROOT, require

# Their examples need Nova or Placement, so the tests of those environments run them.
ELSEWHERE = {"nova.rst", "placement.rst"}
EXTRAS = {"simulating.rst": "matplotlib"}
PAGES = [
    page
    for page in [ROOT / "README.rst", *sorted(ROOT.glob("doc/**/*.rst"))]
    if page.name not in ELSEWHERE and any(sign in page.read_text("utf-8") for sign in (">>> ", ":: console"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_examples_of_a_page_hold(page, tmp_path, monkeypatch):
    if page.name in EXTRAS:
        require(importlib.util.find_spec(EXTRAS[page.name]), EXTRAS[page.name])
    assert run_page(page, tmp_path, monkeypatch) > 0


@pytest.mark.parametrize(
    "example",
    [
        ">>> 1 + 1\n3\n",
        ".. code-block:: console\n\n   $ echo one\n   two\n",
        ".. code-block:: console\n\n   $ false\n",
    ],
)
def test_a_wrong_example_fails(example, tmp_path, monkeypatch):
    (tmp_path / "page.rst").write_text(example)
    with pytest.raises(AssertionError):
        run_page(tmp_path / "page.rst", tmp_path, monkeypatch)
