"""Make a provider of each GPU that ``[devices] enabled_mdev_types`` cuts into mediated devices."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import attrs
from oslo_config import cfg

from numasched.conf import Config
from numasched.errors import InvalidConfig, did_you_mean, some_of, warn
from numasched.formats._importers.compute_conf import files_of_conf, options_of
from numasched.formats._importers.facts import Facts
from numasched.formats._importers.values import assignable
from numasched.model import NestedProvider
from numasched.model._internal import PCI_ADDRESS

_ENABLED = "[devices] enabled_mdev_types"


@attrs.frozen
class EnabledType:
    """The options of one ``[mdev_NAME]`` group. A type without addresses is for every other GPU."""

    name: str
    addresses: tuple[str, ...]
    resource_class: str
    max_instances: int | None


def mdev_providers(host: str, facts: Facts, conf: Config) -> list[NestedProvider]:
    """Return a provider for each device that offers its enabled type, under the name that Nova gives it."""
    providers = []
    enabled = enabled_types(conf)
    listed = {address for mdev_type in enabled for address in mdev_type.addresses}
    others = [address for address in sorted(facts.mdev_types) if address not in listed]
    for mdev_type in enabled:
        totals = _totals(mdev_type, sorted(mdev_type.addresses) or others, facts)
        if problem := _problem(mdev_type, totals, facts):
            warn(f"{_ENABLED}: {mdev_type.name} on {host}: {problem}")
        providers += [
            NestedProvider(
                name=f"{host}_pci_{address.replace(':', '_').replace('.', '_')}",
                resources={mdev_type.resource_class: total},
                cell=facts.devices[address].cell,
                device=address,
                mdev_type=mdev_type.name,
            )
            for address, total in totals.items()
            if total
        ]
    return sorted(providers, key=lambda provider: provider.name)


def enabled_types(conf: Config) -> list[EnabledType]:
    option = cfg.ListOpt("enabled_mdev_types", default=[], deprecated_name="enabled_vgpu_types")
    enabled: list[EnabledType] = []
    for name in dict.fromkeys(filter(None, options_of(conf, "devices", option).enabled_mdev_types)):
        group = options_of(
            conf,
            f"mdev_{name}",
            cfg.ListOpt("device_addresses", default=[], deprecated_group=f"vgpu_{name}"),
            cfg.StrOpt("mdev_class", default="VGPU", regex=r"^(VGPU|CUSTOM_[A-Z0-9_]+)$"),
            cfg.IntOpt("max_instances", min=1),
        )
        addresses = tuple(_addresses(conf, name, group.device_addresses, enabled))
        if addresses or all(earlier.addresses for earlier in enabled):
            enabled.append(EnabledType(name, addresses, group.mdev_class, group.max_instances))
        else:
            warn(f"{_ENABLED}: {name} is not used, since only one type may lack device_addresses")
    return enabled


def type_at(address: str, enabled: Sequence[EnabledType]) -> EnabledType | None:
    """Return the type that lists this device, or else the one for every other GPU."""
    listing = [mdev_type for mdev_type in enabled if address in mdev_type.addresses]
    return next(iter(listing or [mdev_type for mdev_type in enabled if not mdev_type.addresses]), None)


def _addresses(conf: Config, name: str, texts: tuple[str, ...], earlier: list[EnabledType]) -> Iterator[str]:
    for address in dict.fromkeys(text.lower() for text in texts if text):
        other = next((mdev_type.name for mdev_type in earlier if address in mdev_type.addresses), None)
        if other or not PCI_ADDRESS.fullmatch(address):
            raise InvalidConfig(
                f"already has the type {other}" if other else "is not a PCI address like 0000:81:00.0",
                key=f"[mdev_{name}] device_addresses",
                value=address,
                file=files_of_conf(conf),
            )
        yield address


def _totals(mdev_type: EnabledType, addresses: list[str], facts: Facts) -> dict[str, int]:
    """Count by address the devices that exist and those that can still be made."""
    name = mdev_type.name
    made = Counter(address for address, made_as in facts.mdevs.values() if made_as == name)
    offering = [address for address in addresses if name in facts.mdev_types.get(address, ())]
    totals = {address: made[address] for address in assignable(offering, facts.file)}
    count = sum(totals.values())
    for address in totals:
        available = facts.mdev_types[address][name]
        # As in Nova, a device that would pass max_instances is not used in part.
        if mdev_type.max_instances is None or count + available <= mdev_type.max_instances:
            totals[address] += available
            count += available
    return totals


def _problem(mdev_type: EnabledType, totals: dict[str, int], facts: Facts) -> str | None:
    if not facts.mdev_types:
        return "no file lists a GPU's types; add the output of virsh nodedev-dumpxml, or a copy of sysfs"
    offered = {name for types in facts.mdev_types.values() for name in types}
    if mdev_type.name not in offered:
        hint = did_you_mean(mdev_type.name, sorted(offered))
        return "no device offers it" + (f"; {hint}" if hint else "")
    if missing := [address for address in mdev_type.addresses if address not in totals]:
        return f"it is not offered by {some_of(missing, 3)}"
    if not totals:
        return "each device that offers it has another type"
    if any(totals.values()):
        return None
    if any(facts.mdev_types[address][mdev_type.name] for address in totals):
        return f"max_instances = {mdev_type.max_instances} is less than any one device gives, so none is used"
    return "none is available; if some exist already, add the node devices of those too"
