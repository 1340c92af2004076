"""The fleet document, whole or a record at a time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from numasched._collector import collector_paused
from numasched.conf import Config, load_config
from numasched.conf._internal import ConfigSource
from numasched.errors import InvalidFleet, InvalidInput, some_of, warn
from numasched.formats._documents import records
from numasched.formats._documents.consistency import check_across_hosts, repeated_instances
from numasched.formats._documents.entries import read_aggregate as read_aggregate
from numasched.formats._documents.entries import read_allocation as read_allocation
from numasched.formats._documents.entries import read_device_profile as read_device_profile
from numasched.formats._documents.entries import read_entry, typed_host
from numasched.formats._documents.entries import read_host as read_host
from numasched.formats._documents.errors import as_error
from numasched.formats._documents.limits import MAX_FLEET_BYTES
from numasched.formats._documents.shapes import document, list_of
from numasched.formats._documents.sources import Source, data_of, file_of
from numasched.formats._documents.values import Read
from numasched.hardware._internal import faults_of
from numasched.model import Allocation, Fleet, Host
from numasched.model._internal import checked_form, remember_check

_FAULTS_SHOWN = 5


class Reader:
    """Reads records one by one. Their equal parts become one object, however many calls lie between.

    Its caches are bounded, so it may be kept for life, and threads may share it. Each method raises
    `InvalidFleet`.
    """

    def __init__(self) -> None:
        self._allocation = records.allocation_reader()
        self._host = records.host_reader(self._allocation)

    def read_host(self, mapping: Host | Mapping[str, Any]) -> Host:
        return read_entry(self._host, mapping, "hosts", "name")

    def read_allocation(self, mapping: Mapping[str, Any]) -> Allocation:
        return read_entry(self._allocation, mapping, "allocations", "instance")


def load_fleet(source: Source | Fleet, *, conf: ConfigSource = None) -> Fleet:
    """Read a fleet from a file in JSON or YAML, or from a mapping. A `Fleet` gets the same checks, once.

    Raises `InvalidFleet`, which names the file, the key and the value, if the document is malformed or
    contradicts itself. A fleet that is overfull, or has something given out twice, loads with a
    `NumaschedWarning`; ``conf`` gives that check the ratios and reserves of hosts that state none.
    """
    if isinstance(source, Fleet) and (known := checked_form(source)):
        return known
    with collector_paused():
        try:
            fleet = _read_fleet(source if isinstance(source, Fleet) else data_of(source, MAX_FLEET_BYTES))
        except InvalidInput as error:
            raise as_error(InvalidFleet, error, file_of(source)) from None
        warn_of_faults(fleet, load_config(conf), file_of(source) or "the fleet")
    return remember_check(source, fleet)


def warn_of_faults(fleet: Fleet, conf: Config, source: str) -> None:
    faults = [str(fault) for host in fleet.hosts if host.allocations for fault in faults_of(host, conf)]
    faults += [on_two_hosts(*repeat) for repeat in repeated_instances(fleet.hosts)]
    if faults:
        shown = some_of(faults, _FAULTS_SHOWN, "; ")
        warn(f"{source} is overfull or has something given out twice: {shown}")


def on_two_hosts(instance: str, first: str, second: str) -> str:
    return f"instance {instance} is on {first} and on {second}, but not as the ends of a move"


def _read_fleet(data: Any) -> Fleet:
    host = typed_host if isinstance(data, Fleet) else records.host_reader(records.allocation_reader())
    readers: dict[str, Read[Any]] = {
        "aggregates": list_of(records.aggregate, named_by="name"),
        "device_profiles": list_of(records.device_profile, named_by="name"),
        "hosts": list_of(host, named_by="name"),
    }
    fleet = document(Fleet, readers)(data)
    check_across_hosts(fleet)
    return fleet
