"""Render hosts as data, as text for a terminal and as a web page."""

from numasched.formats._rendering.page import fleet_html
from numasched.formats._rendering.picture import host_picture
from numasched.formats._rendering.terminal import host_text

__all__ = ["fleet_html", "host_picture", "host_text"]
