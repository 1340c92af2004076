"""Generate the XML of a libvirt domain from an allocation."""

from numasched.formats._libvirt.domain import domain_xml

__all__ = ["domain_xml"]
