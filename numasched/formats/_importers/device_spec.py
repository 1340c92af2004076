"""Parse and apply Nova's ``[pci] device_spec``, which selects and tags the devices that guests may use."""

from __future__ import annotations

import json
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs

from numasched.conf._internal import load_json
from numasched.errors import InvalidConfig, did_you_mean, warn
from numasched.model import Device
from numasched.model._internal import EMPTY, NO, PCI_ADDRESS, YES, FrozenDict
from numasched.specs._internal import class_name, trait_name

DeviceSpecSource = str | Mapping[str, Any]

# The fields of an address, each with its width in digits and its largest value.
_FIELDS = {"domain": (4, 0xFFFFFFFF), "bus": (2, 0xFF), "slot": (2, 0x1F), "function": (1, 7)}
_NOT_TAGS = ("vendor_id", "product_id", "address", "devname", "resource_class", "traits")
_FLAGS = ("managed", "live_migratable", "one_time_use", "remote_managed")
_KNOWN_KEYS = (*_NOT_TAGS, *_FLAGS, "physical_network", "trusted")
_TRUTH = dict.fromkeys(YES, "true") | dict.fromkeys(NO, "false")
_MAX_PATTERN_LENGTH = 200


@attrs.frozen
class DeviceSpec:
    """One entry. ``address`` has a pattern for each field; ``single`` is set if they match one address."""

    text: str
    vendor_id: str | None
    product_id: str | None
    address: tuple[re.Pattern[str], ...]
    single: str | None
    devname: str | None
    tags: Mapping[str, str]
    resource_class: str | None
    traits: frozenset[str]

    def matches(self, device: Device, netdevs: Mapping[str, str] = EMPTY) -> bool:
        """Return whether this entry selects the device. A PF's address or interface also selects its VFs."""
        if self.vendor_id not in (None, device.vendor_id) or self.product_id not in (None, device.product_id):
            return False
        if self.devname:
            return self.devname in netdevs and netdevs[self.devname] in (device.address, device.parent)
        if self.single:
            return self.single in (device.address, device.parent)
        fields = PCI_ADDRESS.fullmatch(device.address)
        return fields is not None and all(map(re.Pattern.match, self.address, fields.groups()))

    def applied_to(self, device: Device) -> Device:
        return attrs.evolve(
            device,
            tags=FrozenDict({**device.tags, **self.tags}),
            resource_class=self.resource_class or device.resource_class,
            traits=device.traits | self.traits,
        )


def spec_for(
    device: Device, specs: Sequence[DeviceSpec], netdevs: Mapping[str, str] = EMPTY
) -> DeviceSpec | None:
    """Return the first entry that selects the device. ``netdevs`` maps interface names to addresses."""
    return next((spec for spec in specs if spec.matches(device, netdevs)), None)


def parse_device_specs(sources: DeviceSpecSource | Iterable[DeviceSpecSource]) -> list[DeviceSpec]:
    """Parse device specs. Each source is a mapping, or JSON text of an object or a list of objects."""
    specs = []
    for source in [sources] if isinstance(sources, str | Mapping) else sources:
        try:
            specs += [_spec(entry) for entry in _entries(source)]
        except ValueError as cause:
            raise InvalidConfig(str(cause), key="device_spec", value=source) from None
    return specs


def _entries(source: object) -> list[Mapping[str, Any]]:
    if isinstance(source, str):
        source = load_json(source)
    entries: list[Any] = source if isinstance(source, list) else [source]
    if not all(isinstance(entry, Mapping) for entry in entries):
        raise ValueError("must be an object or a list of objects")
    return entries


def _spec(entry: Mapping[str, Any]) -> DeviceSpec:
    address, devname = entry.get("address") or "", _text(entry, "devname")
    if address and devname:
        raise ValueError("has both address and devname; keep one")
    fields = _regular_expressions(address) if isinstance(address, Mapping) else _glob(_text(entry, "address"))
    single = "{}:{}:{}.{}".format(*fields).lower()
    resource_class, traits = _text(entry, "resource_class"), _text(entry, "traits")
    return DeviceSpec(
        vendor_id=_hex_field("vendor_id", _text(entry, "vendor_id"), 4, 0xFFFF),
        product_id=_hex_field("product_id", _text(entry, "product_id"), 4, 0xFFFF),
        address=tuple(map(_compiled, fields)),
        single=single if PCI_ADDRESS.fullmatch(single) else None,
        devname=devname or None,
        tags=FrozenDict(_tags(entry)),
        resource_class=class_name(resource_class) if resource_class else None,
        traits=frozenset(trait_name(name) for name in map(str.strip, traits.split(",")) if name),
        text=json.dumps(entry, default=dict),
    )


def _text(entry: Mapping[str, Any], key: str) -> str:
    value = entry.get(key)
    if value is not None and not isinstance(value, str):
        raise ValueError(f"{key} must be text, in quotes")
    return (value or "").strip()


def _hex_field(name: str, text: str, width: int, largest: int) -> str | None:
    if text in ("", "*"):
        return None
    if not re.fullmatch(r"(0x)?[0-9a-f]{1,8}", text.lower()) or int(text, 16) > largest:
        raise ValueError(f"{name} must be * or a hexadecimal number up to {largest:x}")
    return f"{int(text, 16):0{width}x}"


def _glob(address: str) -> list[str]:
    """Parse ``[[[domain]:]bus]:][slot][.[function]]``. A missing field or ``*`` matches anything."""
    place, _, function = address.partition(".")
    parts = place.split(":")
    if len(parts) > 3:
        raise ValueError("address must look like 0000:81:00.0, with * for any field")
    texts = [""] * (3 - len(parts)) + parts + [function]
    values = (
        _hex_field(f"the address's {name}", text.strip(), *shape)
        for text, (name, shape) in zip(texts, _FIELDS.items(), strict=True)
    )
    return [".*" if value is None else value for value in values]


def _regular_expressions(address: Mapping[str, Any]) -> list[str]:
    for name in address:
        if name not in _FIELDS:
            raise ValueError(f"an address has no field {name}, only {', '.join(_FIELDS)}")
    return [_text(address, name) or ".*" for name in _FIELDS]


def _compiled(pattern: str) -> re.Pattern[str]:
    if len(pattern) > _MAX_PATTERN_LENGTH:
        raise ValueError(f"a field of the address is longer than the limit of {_MAX_PATTERN_LENGTH}")
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            return re.compile(pattern, re.IGNORECASE)
    except (re.error, OverflowError) as cause:
        raise ValueError(
            f"{pattern} is not a regular expression ({cause}); for any value, write .*"
        ) from None


def _tags(entry: Mapping[str, Any]) -> dict[str, str]:
    tags = {}
    for key, value in entry.items():
        if key in _NOT_TAGS or value is None:
            continue
        if not isinstance(key, str) or not isinstance(value, str | int | float):
            raise ValueError(f"the tag {key} must be text")
        text = str(value).lower() if isinstance(value, bool) else str(value)
        if key in _FLAGS and text.strip().lower() not in _TRUTH:
            raise ValueError(f"{key} must be true or false")
        # A misspelt vendor_id is a valid tag, and its entry then selects every device.
        if key not in _KNOWN_KEYS and (hint := did_you_mean(key, _KNOWN_KEYS)):
            warn(f"device_spec: {key} is taken as a tag; {hint}")
        tags[key] = _TRUTH[text.strip().lower()] if key in _FLAGS else text
    return tags
