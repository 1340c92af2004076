"""Turning a trace's guests into flavors for one fleet, and measuring the fleet's capacity for them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import attrs

from numasched.conf import Config
from numasched.errors import InvalidRequest
from numasched.hardware._internal import fit_config, usage_of
from numasched.model import DeviceProfile, Flavor, Fleet, Host, Request
from numasched.model._internal import MEMORY_MB, PCPU, VCPU, FrozenDict, is_enabled
from numasched.planning._simulate.fleets import GPU_CLASS, GPU_TRAIT_PREFIX, gpu_trait
from numasched.planning._simulate.trace import Arrival
from numasched.specs import guest_of
from numasched.specs._internal import check_new_flavor


class Size(NamedTuple):
    cpus: int
    memory_mb: int
    gpus: int


class Shape(NamedTuple):
    """A flavor and GPU request that occurs in the trace, and how many ``arrivals`` have it."""

    flavor: Flavor
    size: Size
    arrivals: int


def _key(arrival: Arrival) -> tuple[Flavor, int, frozenset[str]]:
    return arrival.flavor, arrival.gpus, arrival.gpu_models


class Workload:
    def __init__(self, trace: Sequence[Arrival], fleet: Fleet, conf: Config) -> None:
        self._defaults = fit_config(conf).defaults
        self._models = {
            trait
            for host in fleet.hosts
            for device in host.devices
            for trait in device.traits
            if trait.startswith(GPU_TRAIT_PREFIX)
        }
        self._profiles: dict[str, DeviceProfile] = {}
        self.shapes = {
            (flavor, gpus, models): Shape(
                self._with_gpus(flavor, gpus, models), Size(flavor.vcpus, flavor.memory_mb, gpus), count
            )
            for (flavor, gpus, models), count in Counter(map(_key, trace)).items()
        }
        #: The fleet, with a device profile for each way in which the trace asks for GPUs.
        self.fleet = attrs.evolve(fleet, device_profiles=(*fleet.device_profiles, *self._profiles.values()))
        self._classes: set[str] = set()
        for shape in self.shapes.values():
            try:
                check_new_flavor(Request(shape.flavor))
                self._classes.update(
                    guest_of(Request(shape.flavor), conf, self.fleet.device_profiles).resources
                )
            except InvalidRequest as error:
                error.problem += f" (in the trace's guests of {describe(shape)})"
                raise

    def shape_of(self, arrival: Arrival) -> Shape:
        return self.shapes[_key(arrival)]

    def _with_gpus(self, flavor: Flavor, gpus: int, models: frozenset[str]) -> Flavor:
        if not gpus:
            return flavor
        if "accel:device_profile" in flavor.extra_specs:
            raise InvalidRequest("cannot be combined with gpus", key="accel:device_profile")
        # A profile cannot say "one of these models", but it can rule out all the others.
        others = sorted(self._models - {gpu_trait(model) for model in models}) if models else []
        name = " ".join([f"{gpus} GPU", *sorted(models)])
        group = {f"resources:{GPU_CLASS}": str(gpus), **{f"trait:{trait}": "forbidden" for trait in others}}
        self._profiles[name] = DeviceProfile(name, (FrozenDict(group),))
        return attrs.evolve(flavor, extra_specs={**flavor.extra_specs, "accel:device_profile": name})

    def measure(self, host: Host) -> tuple[Size, Size]:
        """Return what the host has for the trace's guests, and how much of that is in use."""
        if not (is_enabled(host) and host.up):
            return Size(0, 0, 0), Size(0, 0, 0)
        usage = usage_of(host, self._defaults)
        capacity, used = usage.inventory.capacity, usage.used
        classes = [VCPU] if host.legacy else [name for name in (PCPU, VCPU) if name in self._classes]
        cpus = sum(capacity.get(name, 0) for name in classes)
        if host.legacy and VCPU not in self._classes:  # pins are never overcommitted
            cpus = min(cpus, usage.inventory.totals.get(VCPU, 0))
        gpus = [
            n
            for n, device in enumerate(host.devices)
            if device.resource_class == GPU_CLASS and device.enabled
        ]
        return Size(cpus, capacity.get(MEMORY_MB, 0), len(gpus)), Size(
            sum(used.get(name, 0) for name in classes),
            used.get(MEMORY_MB, 0),
            sum(usage.blocked >> n & 1 for n in gpus),
        )


def describe(shape: Shape) -> str:
    cpus, memory_mb, gpus = shape.size
    return f"{cpus} vCPUs and {memory_mb} MB" + (f", with {gpus} GPUs" if gpus else "")


def total(sizes: Sequence[Size]) -> Size:
    return Size._make(sum(size[field] for size in sizes) for field in range(len(Size._fields)))
