"""One entry of the fleet document at a time, from its mapping or its model object."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from numasched.errors import InvalidFleet, InvalidInput
from numasched.formats._documents import records
from numasched.formats._documents.errors import as_error, at, under
from numasched.formats._documents.shapes import label_of, unshared
from numasched.formats._documents.values import Read
from numasched.model import Aggregate, Allocation, DeviceProfile, Host

T = TypeVar("T")

# Model objects share their parts already, and each part remembers that it was checked.
_allocation = records.allocation_reader(unshared)
typed_host = records.host_reader(_allocation, unshared)


def read_entry(read: Read[T], entry: object, key: str, named_by: str) -> T:
    """Raises `InvalidFleet`, with the path that the entry would have in a fleet."""
    try:
        return read(entry)
    except InvalidInput as error:
        raise as_error(InvalidFleet, under(key, at(label_of(entry, named_by, 0), error))) from None


def read_host(host: Host | Mapping[str, Any]) -> Host:
    read = typed_host if isinstance(host, Host) else records.host_reader(records.allocation_reader())
    return read_entry(read, host, "hosts", "name")


def read_allocation(allocation: Allocation | Mapping[str, Any]) -> Allocation:
    return read_entry(_allocation, allocation, "allocations", "instance")


def read_aggregate(aggregate: Aggregate | Mapping[str, Any]) -> Aggregate:
    return read_entry(records.aggregate, aggregate, "aggregates", "name")


def read_device_profile(profile: DeviceProfile | Mapping[str, Any]) -> DeviceProfile:
    return read_entry(records.device_profile, profile, "device_profiles", "name")
