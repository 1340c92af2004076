"""Translating ``hw:cpu_policy`` into the PCPU resource class."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from numasched.conf import Config
from numasched.model import CpuPolicy, EmulatorPolicy, Guest, Request
from numasched.model._internal import FrozenDict
from numasched.specs._cpus import POLICY, read_cpus
from numasched.specs._image import image_properties
from numasched.specs._resources import read_resource_keys


def translate_pinning(guest: Guest, conf: Config) -> Guest:
    """Ask for PCPU for the pinned vCPUs, and keep a VCPU fallback if legacy hosts are allowed."""
    if not guest.cpu_policy_named or guest.cpu_policy is CpuPolicy.SHARED:
        return guest
    pinned = sum([len(cell.pinned) for cell in guest.cells])
    cpus = {"PCPU": pinned + guest.isolates_emulator}
    if pinned < guest.vcpus:
        cpus["VCPU"] = guest.vcpus - pinned
    others = {name: amount for name, amount in guest.resources.items() if name not in ("VCPU", "PCPU")}
    falls_back = guest.cpu_policy is CpuPolicy.DEDICATED and not conf.workarounds.disable_fallback_pcpu_query
    return attrs.evolve(
        guest,
        resources=FrozenDict(cpus | others),
        legacy_resources=FrozenDict({"VCPU": guest.vcpus, **others}) if falls_back else None,
    )


def with_pcpu_spec(request: Request) -> Request:
    """Replace a ``dedicated`` policy with ``resources:PCPU``. Any other request is returned as it is."""
    flavor, image = request.flavor, request.image
    if flavor is None:
        return request
    specs = flavor.extra_specs
    cpus = read_cpus(
        flavor.vcpus, specs, image_properties(image), read_resource_keys(specs, image.properties)
    )
    if not cpus.named or cpus.policy is not CpuPolicy.DEDICATED:
        return request
    pcpus = flavor.vcpus + (cpus.emulator is EmulatorPolicy.ISOLATE)
    specs = FrozenDict({**_without(specs, POLICY), "resources:PCPU": str(pcpus)})
    return attrs.evolve(
        request,
        flavor=attrs.evolve(flavor, extra_specs=specs),
        image=attrs.evolve(image, properties=_without(image.properties, "hw_cpu_policy")),
    )


def _without(keys: Mapping[str, str], unwanted: str) -> Mapping[str, str]:
    return FrozenDict({key: text for key, text in keys.items() if key != unwanted})
