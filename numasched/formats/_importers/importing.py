"""`import_hosts`: read the files, group them by machine, and build a host from each group."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence

import attrs

from numasched._io import SAVE_AS_UTF8, FilePath
from numasched.conf import Config, load_config
from numasched.conf._internal import ConfigSource, with_files
from numasched.errors import InvalidConfig, InvalidFleet, some_of, warn
from numasched.formats._documents.dump import dump
from numasched.formats._documents.fleet import read_host
from numasched.formats._importers import compute_conf, guest_features, provider_config
from numasched.formats._importers.cells import cells_of, warn_of_doubtful_cells
from numasched.formats._importers.device_spec import (
    DeviceSpec,
    DeviceSpecSource,
    parse_device_specs,
    spec_for,
)
from numasched.formats._importers.facts import Facts
from numasched.formats._importers.links import link_groups
from numasched.formats._importers.machines import Machine, files_of, machines_of, names_of
from numasched.formats._importers.mdevs import mdev_providers
from numasched.formats._importers.merge import merged
from numasched.formats._importers.offline import add_sleeping_cpus
from numasched.formats._importers.sources import HostSource, SourceKind, local_source, read_sources
from numasched.formats._importers.values import assignable, cpu_id, cpu_list
from numasched.model import CpuSet, Device, DeviceType, Fleet, Host
from numasched.model._internal import MAX_AMOUNT, freeze

Cpus = str | Iterable[int] | None


@attrs.frozen
class _ImportOptions:
    cpu_sets: Mapping[str, CpuSet]
    device_specs: Sequence[DeviceSpec]
    memory_mb: int | None
    threads_per_core: int | None
    disk_gb: int | None
    #: Whether hosts get traits for image types. All do if one does, so that none seems to lack them.
    image_types: bool = False


def import_hosts(
    paths: FilePath | Iterable[FilePath] = (),
    *,
    local: bool = False,
    name: str | None = None,
    cpu_dedicated_set: Cpus = None,
    cpu_shared_set: Cpus = None,
    vcpu_pin_set: Cpus = None,
    device_specs: DeviceSpecSource | Iterable[DeviceSpecSource] = (),
    memory_mb: int | None = None,
    threads_per_core: int | None = None,
    disk_gb: int | None = None,
    conf: ConfigSource = None,
) -> Fleet:
    """Make a fleet from descriptions of real machines.

    Raises `InvalidFleet` if a description is damaged, contradicts itself or another, or lacks a fact that
    no argument supplies, and `InvalidConfig` for an error in a ``nova.conf`` or a device spec.

    :param paths: the output of ``virsh capabilities``, ``virsh domcapabilities``,
        ``virsh nodedev-dumpxml``, ``lstopo``, ``lscpu`` or ``numactl --hardware``; a copy of sysfs, as a
        directory or a tar archive; a compute node's ``nova.conf`` and ``provider.yaml``, or its
        ``numa_topology`` and ``pci_stats`` in Nova's database. Each complete description is a host, and
        partial ones complete each other.
    :param local: also read this machine's sysfs.
    :param name: the host's name. It also says that all the paths describe one machine.
    :param cpu_dedicated_set: the CPUs for pinned guests, as ``"2-7,^3"`` or as ids.
    :param cpu_shared_set: the CPUs for floating guests.
    :param vcpu_pin_set: the CPUs of a legacy host. A host without any set is legacy, with all its CPUs.
    :param device_specs: entries of Nova's ``[pci] device_spec``, as JSON or as mappings. The host gets
        only the devices that these, or those of the configuration, select.
    :param memory_mb: the memory of a host whose description states none, shared evenly among the cells
        that have CPUs.
    :param threads_per_core: for a host whose description does not list sibling threads.
    :param disk_gb: the disk for guests; without it, disk is not tracked.
    :param conf: the compute nodes' configuration, as `load_config` takes it. The other arguments win.
    """
    sets = {
        "cpu_dedicated_set": cpu_dedicated_set,
        "cpu_shared_set": cpu_shared_set,
        "vcpu_pin_set": vcpu_pin_set,
    }
    options = _ImportOptions(
        {key: _cpu_set(cpus, key) for key, cpus in sets.items() if cpus is not None},
        parse_device_specs(device_specs),
        _amount(memory_mb, "memory_mb", least=1),
        _amount(threads_per_core, "threads_per_core", least=1),
        _amount(disk_gb, "disk_gb", least=0),
    )
    machines = machines_of(_sources(paths, local), named=name is not None)
    shared = load_config(conf)
    confs = [_conf_of(machine, shared, given=conf is not None) for machine in machines]
    facts = [
        merged([source for source in machine if source.kind is not SourceKind.CONF]) for machine in machines
    ]
    stated = [own.DEFAULT.host or known.name for own, known in zip(confs, facts, strict=True)]
    names = names_of(machines, stated) if name is None else [name]
    specs = [[*options.device_specs, *compute_conf.device_specs(own)] for own in confs]
    options = attrs.evolve(options, image_types=any(map(guest_features.states_image_types, confs)))
    for known, own_conf in zip(facts, confs, strict=True):
        known.additions = known.additions or provider_config.configured_additions(own_conf)
    hosts = tuple(_host(*parts, options) for parts in zip(names, machines, facts, confs, specs, strict=True))
    for parts in zip(hosts, machines, facts, specs, strict=True):
        _warn_of_devices(*parts)
    for own_conf in dict.fromkeys(confs):
        guest_features.warn_of_ignored_options(own_conf, options.disk_gb)
    provider_config.warn_of_unused_additions(hosts, [known.additions for known in facts])
    _warn_of_unused_options(facts, specs, options)
    return Fleet(hosts=hosts)


def _cpu_set(cpus: str | Iterable[int], key: str) -> CpuSet:
    if isinstance(cpus, Iterable) and not isinstance(cpus, str):
        return CpuSet(cpu_id(str(cpu), key) for cpu in cpus)
    return cpu_list(str(cpus), key)


def _amount(value: int | None, key: str, *, least: int) -> int | None:
    if value is not None and (type(value) is not int or not least <= value <= MAX_AMOUNT):
        raise InvalidFleet(f"must be a whole number from {least} to {MAX_AMOUNT}", key=key, value=value)
    return value


def _sources(paths: FilePath | Iterable[FilePath], local: bool) -> list[HostSource]:
    sources = [local_source()] if local else []
    seen = set()
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        sources += read_sources(path)
        if os.path.abspath(path) in seen:
            raise InvalidFleet("is given twice", file=os.fsdecode(path))
        seen.add(os.path.abspath(path))
    return sources


def _conf_of(machine: Machine, shared: Config, *, given: bool) -> Config:
    files = [source.file for source in machine if source.kind is SourceKind.CONF]
    if files and given and not shared.files:
        raise InvalidConfig("a configuration is given both as an object and as a file", file=files[0])
    return with_files(shared, files) if files else shared


def _host(
    name: str,
    machine: Machine,
    facts: Facts,
    conf: Config,
    specs: Sequence[DeviceSpec],
    options: _ImportOptions,
) -> Host:
    try:
        if "\ufffd" in name:
            raise InvalidFleet("is not valid UTF-8", key="host name", value=name, hint=SAVE_AS_UTF8)
        cpu_sets = compute_conf.cpu_sets(conf, options.cpu_sets) or facts.cpu_sets
        add_sleeping_cpus(facts, conf, cpu_sets, options.threads_per_core)
        cells = cells_of(facts, options.memory_mb, options.threads_per_core)
        warn_of_doubtful_cells(facts)
        devices = _selected_devices(facts, specs)
        host = Host(
            name=name,
            cells=compute_conf.configured_cells(conf, cells, name),
            devices=(*devices, *facts.selected_devices),
            link_groups=link_groups(facts.links, {device.address for device in devices}),
            disk_gb=options.disk_gb,
            providers=(
                *mdev_providers(name, facts, conf),
                *guest_features.encryption_providers(name, facts, conf),
            ),
            resources=guest_features.pmem_resources(conf),
            traits=facts.traits.union(
                guest_features.guest_cpu_traits(name, facts, conf),
                guest_features.tpm_traits(name, facts, conf),
                guest_features.image_type_traits(conf) if options.image_types else (),
            ),
            hypervisor_type=facts.hypervisor_type,
            supported_instances=tuple(facts.supported_instances),
            cpu_info=freeze(facts.cpu_info),
            **cpu_sets,
            **compute_conf.limits(conf),
            **compute_conf.guest_cpu(conf),
        )
        host = provider_config.with_additions(host, facts.additions)
        return read_host(dump(host))  # run the loader's checks, so that the output is sure to load
    except InvalidFleet as error:
        raise error.in_file(files_of(machine)) from None


def _selected_devices(facts: Facts, specs: Sequence[DeviceSpec]) -> tuple[Device, ...]:
    chosen = ((device, spec_for(device, specs, facts.netdevs)) for device in facts.devices.values())
    devices = tuple(spec.applied_to(device) for device, spec in chosen if spec)
    usable = set(assignable([device.address for device in devices], facts.file))
    devices = tuple(device for device in devices if device.address in usable)
    plain = [d.address for d in devices if d.type is DeviceType.PCI and "physical_network" in d.tags]
    if plain:
        warn(
            f"{facts.file}: {', '.join(plain[:3])} has a physical_network, but is not known to be a PF or "
            "a VF, so no port will get it; virsh nodedev-dumpxml or a copy of sysfs gives the type"
        )
    return devices


def _warn_of_devices(host: Host, machine: Machine, facts: Facts, specs: Sequence[DeviceSpec]) -> None:
    cut = {provider.device for provider in host.providers if provider.device}
    if both := [device.address for device in host.devices if device.address in cut]:
        warn(
            f"{host.name}: {some_of(both, 3)} is listed both whole and as mediated devices, and no guest "
            "gets it whole; if one should, take it out of [devices] enabled_mdev_types"
        )
    if not specs and not cut and any(source.kind is SourceKind.NODEDEV for source in machine):
        warn(
            f"{host.name}: no device was selected from the output of virsh nodedev-dumpxml; "
            "add --device-spec, or a nova.conf with [pci] device_spec"
            + (" or [devices] enabled_mdev_types" if facts.mdev_types else "")
        )


def _warn_of_unused_options(
    facts: Sequence[Facts], specs: Sequence[Sequence[DeviceSpec]], options: _ImportOptions
) -> None:
    used = {
        spec_for(device, own, known.netdevs)
        for known, own in zip(facts, specs, strict=True)
        for device in known.devices.values()
    }
    described = any(known.devices for known in facts)
    why = "" if described else "; no PCI device is described, so add the output of virsh nodedev-dumpxml"
    for spec in dict.fromkeys(spec for own in specs for spec in own):
        if spec not in used:
            warn(f"device_spec {spec.text} selects no device{why}")
    sized = all(known.cells and next(iter(known.cells.values())).memory_mb is not None for known in facts)
    if options.memory_mb and sized:
        warn("--memory-mb is not used: the description states the memory")
    threaded = all((known.cores or known.threads_per_core) and not known.offline for known in facts)
    if options.threads_per_core and threaded:
        warn("--threads-per-core is not used: the description states the threads")
