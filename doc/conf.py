import sys
from importlib.metadata import version as version_of
from pathlib import Path

from docutils import nodes
from docutils.statemachine import StringList
from sphinx.util.docutils import SphinxDirective
from sphinx.util.nodes import nested_parse_with_titles

sys.path.insert(0, str(Path(__file__).parent.parent))

from doc import _reference

project = "numasched"
author = "The numasched maintainers"
release = version_of("numasched")

extensions = ["sphinx.ext.autodoc", "oslo_config.sphinxext", "stevedore.sphinxext"]
exclude_patterns = ["figures/*.rst"]
default_role = "py:obj"
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
html_show_copyright = False
html_theme_options = {"page_width": "1180px"}


class Generated(SphinxDirective):
    """``.. generated:: name`` stands for the text that this function of ``_reference`` returns."""

    required_arguments = 1

    def run(self):
        section = nodes.section(document=self.state.document)
        lines = getattr(_reference, self.arguments[0])().split("\n")
        nested_parse_with_titles(self.state, StringList(lines, self.arguments[0]), section)
        return section.children


def setup(app):
    app.add_directive("generated", Generated)
