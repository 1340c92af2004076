"""An allocation as the XML of a libvirt domain."""

from numasched.formats._libvirt.domain import domain_xml

__all__ = ["domain_xml"]
