"""Reading a fleet document, or a single host, allocation or other entry of one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from numasched._collector import collector_paused
from numasched.conf import Config, load_config
from numasched.conf._internal import ConfigSource
from numasched.errors import InvalidFleet, InvalidInput, as_error, at, some_of, under, warn
from numasched.formats._documents.allocations import allocation_reader
from numasched.formats._documents.catalogue import aggregate_record, device_profile_record
from numasched.formats._documents.consistency import check_across_hosts, repeated_instances
from numasched.formats._documents.fields import (
    Read,
    argument,
    document,
    entries_of,
    label_of,
    list_of,
    name,
    record,
    table,
    unshared,
)
from numasched.formats._documents.hosts import host_reader, status_readers
from numasched.formats._documents.providers import check_shared_providers, shared_provider
from numasched.formats._documents.sources import Source, file_of, load_document
from numasched.formats._documents.victims import with_victims_marked
from numasched.hardware._internal import shared_violations, violations_of
from numasched.model import Aggregate, Allocation, DeviceProfile, Fleet, Host, SharedProvider
from numasched.model._internal import checked_form, remember_check, with_allocations

T = TypeVar("T")


# Model objects share their parts already, and each part remembers that it was checked.
_allocation = allocation_reader(unshared)
_typed_host = host_reader(_allocation, unshared)


def _read_entry(read: Read[T], entry: object, key: str, named_by: str) -> T:
    """Read one entry of a fleet. An `InvalidFleet` has the path that the entry would have in a fleet."""
    try:
        return read(entry)
    except InvalidInput as error:
        raise as_error(InvalidFleet, under(key, at(label_of(entry, named_by, 0), error))) from None


def read_host(host: Host | Mapping[str, Any]) -> Host:
    read = _typed_host if isinstance(host, Host) else host_reader(allocation_reader())
    return _read_entry(read, host, "hosts", "name")


_reports: Read[Mapping[str, dict[str, Any]]] = table(
    name, record(dict, {**status_readers(unshared), "hardware": lambda raw: raw})
)


def read_reports(reports: Mapping[str, Mapping[str, Any]]) -> Mapping[str, dict[str, Any]]:
    """Read the reports of hosts, by name. A part that is left out or None is not in the result.

    A report's ``hardware`` is left for `Reader.read_hardware`.
    """
    return argument("hosts", reports, _reports)


def read_allocation(allocation: Allocation | Mapping[str, Any]) -> Allocation:
    return _read_entry(_allocation, allocation, "allocations", "instance")


def read_aggregate(aggregate: Aggregate | Mapping[str, Any]) -> Aggregate:
    return _read_entry(aggregate_record, aggregate, "aggregates", "name")


def read_device_profile(profile: DeviceProfile | Mapping[str, Any]) -> DeviceProfile:
    return _read_entry(device_profile_record, profile, "device_profiles", "name")


def read_shared_provider(provider: SharedProvider | Mapping[str, Any]) -> SharedProvider:
    return _read_entry(shared_provider, provider, "shared_providers", "name")


_MAX_VIOLATIONS_SHOWN = 5


class Reader:
    """Reads hosts and allocations one at a time. Equal parts become one object, across all calls.

    Its caches are bounded, so it can be kept for the life of a process, and threads can share it. Each
    method raises `InvalidFleet`.
    """

    def __init__(self) -> None:
        self._allocation = allocation_reader()
        self._host = host_reader(self._allocation)

    def read_host(self, mapping: Host | Mapping[str, Any]) -> Host:
        return _read_entry(self._host, mapping, "hosts", "name")

    def read_hardware(self, host_name: str, hardware: Host | Mapping[str, Any], *, is_new: bool) -> Host:
        """Read a report's host, whose name may be left out. Only a new host's allocations are read."""
        if isinstance(hardware, Host):
            host = read_host(
                hardware if is_new or not hardware.allocations else with_allocations(hardware, ())
            )
        else:
            entries = argument(f"hosts.{host_name}.hardware", hardware, entries_of)
            host = self.read_host({"name": host_name, **entries, **({} if is_new else {"allocations": None})})
        if host.name != host_name:
            problem = f"is another host than {host_name}, which reports it"
            raise InvalidFleet(problem, key=f"hosts[{host_name}].name", value=host.name)
        return host

    def read_allocation(self, mapping: Mapping[str, Any]) -> Allocation:
        return _read_entry(self._allocation, mapping, "allocations", "instance")


def load_fleet(source: Source | Fleet, *, conf: ConfigSource = None) -> Fleet:
    """Read a fleet from a file in JSON or YAML, or from a mapping. A `Fleet` gets the same checks, once.

    Raises `InvalidFleet`, which names the file, the key and the value, if the document is malformed or
    contradicts itself. A fleet that is overfull, or has something given out twice, loads with a
    `NumaschedWarning`; ``conf`` gives that check the ratios and reserves of hosts that state none.
    """
    if isinstance(source, Fleet) and (known := checked_form(source)):
        return known
    with collector_paused():
        fleet = load_document(source, _read_fleet, InvalidFleet, large=True, model=Fleet)
        warn_of_faults(fleet, load_config(conf), file_of(source) or "the fleet")
    return remember_check(source, fleet)


def warn_of_faults(fleet: Fleet, conf: Config, source: str) -> None:
    """Issue one warning that lists overfull hosts and anything that is allocated twice."""
    violations = [
        str(violation) for host in fleet.hosts if host.allocations for violation in violations_of(host, conf)
    ]
    violations += map(str, shared_violations(fleet.shared_providers, fleet.hosts))
    violations += [on_two_hosts(*repeat) for repeat in repeated_instances(fleet.hosts)]
    if violations:
        shown = some_of(violations, _MAX_VIOLATIONS_SHOWN, "; ")
        warn(f"{source} is overfull or has something given out twice: {shown}")


def on_two_hosts(instance: str, first: str, second: str) -> str:
    return f"instance {instance} is on {first} and on {second}, but it is not moving"


def _read_fleet(data: Any) -> Fleet:
    host = _typed_host if isinstance(data, Fleet) else host_reader(allocation_reader())
    readers: dict[str, Read[Any]] = {
        "aggregates": list_of(aggregate_record, named_by="name"),
        "device_profiles": list_of(device_profile_record, named_by="name"),
        "shared_providers": list_of(shared_provider, named_by="name"),
        "hosts": list_of(host, named_by="name"),
    }
    fleet = document(Fleet, readers)(data)
    check_across_hosts(fleet)
    check_shared_providers(fleet)
    return with_victims_marked(fleet)
