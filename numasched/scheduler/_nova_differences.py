"""Warnings for the options and keys with which Nova would choose other hosts."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from numasched.conf import Config
from numasched.conf._internal import aliases_of
from numasched.errors import some_of, warn
from numasched.filters._internal import is_unscoped_metadata
from numasched.fleet._internal import FleetView, hardware_of
from numasched.model import Flavor, Guest
from numasched.model._internal import DeviceSource
from numasched.plugins import RequestContext
from numasched.specs._internal import has_own_class

_MAX_WARNINGS = 20


def warn_of_options(conf: Config) -> None:
    """Warn of the options that make Nova ask another service."""
    if conf.scheduler.query_placement_for_routed_network_aggregates:
        warn(
            "[scheduler] query_placement_for_routed_network_aggregates has no effect, as Neutron is not "
            "asked; give each port on a routed network its segments"
        )
    if not conf.cinder.cross_az_attach:
        warn(
            "[cinder] cross_az_attach = false has no effect, as a request has no volumes; "
            "give the volumes' zone as the request's availability_zone"
        )


def warn_of_request(request: RequestContext, view: FleetView, conf: Config) -> None:
    if not conf.is_set("filter_scheduler", "enabled_filters"):
        for message in islice(_unscoped_keys(request.flavor, view), _MAX_WARNINGS):
            warn(message)
    if conf.filter_scheduler.pci_in_placement:
        for message in _aliases_without_class(request.guest, view, conf):
            warn(message)


def _unscoped_keys(flavor: Flavor, view: FleetView) -> Iterator[str]:
    for key in filter(is_unscoped_metadata, flavor.extra_specs):
        if not any(key in aggregate.metadata for aggregate in view.aggregates):
            yield (
                f"the extra spec {key[:120]} has no scope and no aggregate has it, so no host passes "
                "AggregateInstanceExtraSpecsFilter, which is on by default here but not in Nova; "
                "give the key a scope, or set [filter_scheduler] enabled_filters"
            )


def _aliases_without_class(guest: Guest, view: FleetView, conf: Config) -> Iterator[str]:
    for wanted in guest.devices:
        if wanted.source is DeviceSource.ALIAS and not aliases_of(conf)[wanted.requester][0].resource_class:
            kinds = hardware_of(view.columns).devices.kinds_for(wanted)
            if classes := sorted({str(kind.resource_class) for kind in kinds if has_own_class(kind)}):
                yield (
                    f"[pci] alias {wanted.requester} has no resource_class, so it also takes devices of "
                    f"{some_of(classes)}, which Nova does not under [filter_scheduler] pci_in_placement"
                )
