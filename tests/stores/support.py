"""Hosts, claims and readers for the tests of stores."""

import multiprocessing

from numasched.formats._documents.fleet import read_allocation
from numasched.model._host import with_allocations
from numasched.stores._backend import Write
from numasched.stores._internal import change_of

FPGA, NIC = "0000:5e:00.0", "0000:81:00.0"


def host(name, **keys):
    """CPUs 0-3 on cell 0 and 4-7 on cell 1, the first of each shared; 1 GB of huge pages a cell."""
    return {
        "name": name,
        "cpu_shared_set": "0,4",
        "cpu_dedicated_set": "1-3,5-7",
        "resources": {"CUSTOM_LICENSE": 4},
        "cells": [cell(0), cell(1)],
        "devices": [{"address": NIC, "cell": 0}, fpga()],
        **keys,
    }


def cell(number, **keys):
    cores = [[cpu] for cpu in range(4 * number, 4 * number + 4)]
    return {"id": number, "cores": cores, "memory_mb": 4096, "hugepages": {2048: 512}, **keys}


def fpga(**keys):
    return {"address": FPGA, "cell": 0, "regions": 2, "functions": {"A": 2, "B": 2, "C": 1}, **keys}


def two_hosts():
    return {"hosts": [host("a"), host("b")]}


def pinned(instance, cpu, *, memory_mb=512, page_size_kb=None, **keys):
    placed = {"host_cell": cpu // 4, "pins": {0: cpu}, "memory_mb": memory_mb, "page_size_kb": page_size_kb}
    return {"instance": instance, "resources": {"PCPU": 1, "MEMORY_MB": memory_mb}, "cells": [placed], **keys}


def floating(instance, **keys):
    return {"instance": instance, "resources": {"VCPU": 1, "MEMORY_MB": 64}, **keys}


def change(backend, name, *add, drop=()):
    """The change that adds these allocations to the host as it is now, and drops those of some instances."""
    stored = backend.read_host(name)
    kept = tuple(held for held in stored.host.allocations if held.instance not in drop)
    return change_of(stored, with_allocations(stored.host, kept + tuple(map(read_allocation, add))))


def claim(backend, name, *add, drop=()):
    assert backend.commit(Write((change(backend, name, *add, drop=drop),)))


def guests(host):
    return [allocation.instance for allocation in host.allocations]


class Mirror:
    """Follows a store's changes as a scheduler does."""

    def __init__(self, backend):
        self.backend, self.cursor, self.hosts, self.groups = backend, None, {}, {}
        self.aggregates = self.device_profiles = None
        self.catch_up()

    def catch_up(self):
        changes = self.backend.changes(self.cursor, self.hosts.get)
        self.cursor = changes.cursor
        if changes.whole:
            self.hosts, self.groups = {}, {}
        self.hosts = {name: stored for name, stored in {**self.hosts, **changes.hosts}.items() if stored}
        for name, status in changes.statuses.items():
            if stored := self.hosts.get(name):
                self.hosts[name] = stored._replace(host=status.apply_to(stored.host))
        self.groups |= changes.groups
        if changes.aggregates is not None:
            self.aggregates = changes.aggregates
        if changes.device_profiles is not None:
            self.device_profiles = changes.device_profiles
        return changes

    def guests(self):
        return {name: guests(stored.host) for name, stored in self.hosts.items()}


def start(work, *arguments):
    process = multiprocessing.get_context("fork").Process(target=work, args=arguments, daemon=True)
    process.start()
    return process


def finish(*processes):
    """Wait for the processes, which must all succeed."""
    for process in processes:
        process.join(120)
        process.kill()
    assert [process.exitcode for process in processes] == [0] * len(processes)
