"""Read ``virsh domcapabilities``: what the hypervisor can give a guest."""

from __future__ import annotations

from xml.etree.ElementTree import Element

from numasched.formats._importers.facts import Facts
from numasched.formats._importers.processor import standard_traits
from numasched.formats._importers.values import known_number
from numasched.formats._importers.xml_reader import text_at


def read_domain_capabilities(root: Element, facts: Facts) -> None:
    def values(element: str, enum: str) -> list[str]:
        found = root.findall(f"{element}[@supported='yes']/enum[@name='{enum}']/value")
        return [(value.text or "").strip() for value in found]

    facts.traits = standard_traits(
        *(f"COMPUTE_STORAGE_BUS_{bus}" for bus in values("devices/disk", "bus")),
        *(f"COMPUTE_GRAPHICS_MODEL_{model}" for model in values("devices/video", "modelType")),
    )
    if "yes" in values("os/loader", "secure") and "efi" in values("os", "firmware"):
        facts.traits |= {"COMPUTE_SECURITY_UEFI_SECURE_BOOT"}
    if root.find("devices/tpm") is not None:
        emulated = "emulator" in values("devices/tpm", "backendModel")
        facts.tpm_models = frozenset(values("devices/tpm", "model") if emulated else ())
        facts.tpm_versions = frozenset(values("devices/tpm", "backendVersion")) or None
    if (sev := root.find("features/sev")) is not None:
        facts.encrypted_guests = {"sev": 0}
        if sev.get("supported") == "yes":
            facts.encrypted_guests = {
                "sev": known_number(text_at(sev, "maxGuests"), "sev maxGuests"),
                "sev_es": known_number(text_at(sev, "maxESGuests"), "sev maxESGuests") or 0,
            }
