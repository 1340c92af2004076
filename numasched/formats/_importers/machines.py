"""Group the imported files by machine, and choose each machine's host name."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence

from numasched.errors import InvalidFleet, some_of, warn
from numasched.formats._importers.sources import HostSource, SourceKind

Machine = list[HostSource]

_COMPLETE = (SourceKind.SYSFS, SourceKind.CAPABILITIES, SourceKind.HWLOC, SourceKind.NUMA_TOPOLOGY)
_FOR_ANY_HOST = (SourceKind.CONF, SourceKind.PROVIDER_CONFIG)
_ADDITIONS = (SourceKind.NODEDEV, SourceKind.PCI_STATS, SourceKind.DOMAIN_CAPABILITIES, *_FOR_ANY_HOST)
_EXTENSIONS = re.compile(
    r"(?<=.)(\.(xml|txt|out|json|tar|tgz|gz|bz2|xz|conf|nova\.conf|ya?ml|provider"
    r"|lscpu|numactl|nodedev|domcapabilities|numa_topology|pci_stats))+$",
    re.I,
)
_STREAM = re.compile(r"/dev/stdin|/(dev|proc/self)/fd/[0-9]+")


def machines_of(sources: Sequence[HostSource], *, named: bool) -> list[Machine]:
    """Group the sources by machine. If the user gave a name, they all describe one machine."""
    topologies = [source for source in sources if source.kind not in _ADDITIONS]
    if not topologies:
        raise InvalidFleet(
            "describes no CPUs or memory" if sources else "no host description was given",
            hint="add the output of virsh capabilities, lstopo or lscpu, or import the local machine",
            file=files_of(sources) or None,
        )
    if _complement_each_other(topologies, max_complete=len(_COMPLETE) if named else 1):
        return [list(sources)]
    if named:
        raise InvalidFleet("several hosts are described, but one name is given", file=files_of(topologies))
    return _split_by_machine(topologies, [source for source in sources if source.kind in _ADDITIONS])


def files_of(sources: Sequence[HostSource]) -> str:
    """List the first few file names, for a message."""
    return some_of(dict.fromkeys(source.file for source in sources), 3)


def _complement_each_other(topologies: Sequence[HostSource], max_complete: int = 1) -> bool:
    kinds = [source.kind for source in topologies]
    return len(set(kinds)) == len(kinds) and sum(kind in _COMPLETE for kind in kinds) <= max_complete


def _split_by_machine(topologies: list[HostSource], additions: list[HostSource]) -> list[Machine]:
    """Group sources by folder (a/lscpu.txt), or else by file stem (a.lscpu)."""
    by_folder = _grouped(topologies, _folder)
    key = _folder if all(map(_complement_each_other, by_folder.values())) else _path_without_extensions
    by_path = {
        path: [group] if _complement_each_other(group) else [[source] for source in group]
        for path, group in _grouped(topologies, key).items()
    }
    machines = [machine for group_of_machines in by_path.values() for machine in group_of_machines]
    # Configuration that belongs to no machine applies to all. It comes first, so that a machine's own wins.
    for source in sorted(additions, key=lambda addition: key(addition) in by_path):
        owners = by_path.get(key(source), machines)
        if source.kind not in _FOR_ANY_HOST and len(owners) > 1:
            hint = "give each host's files a folder or a stem of their own"
            what = "capabilities" if source.kind is SourceKind.DOMAIN_CAPABILITIES else "devices"
            raise InvalidFleet(f"it is not clear which host has these {what}", hint=hint, file=source.file)
        for machine in owners:
            machine.append(source)
    return machines


def _grouped(sources: list[HostSource], key: Callable[[HostSource], str]) -> dict[str, list[HostSource]]:
    groups: dict[str, list[HostSource]] = {}
    for source in sources:
        groups.setdefault(key(source), []).append(source)
    return groups


def _folder(source: HostSource) -> str:
    return os.path.dirname(os.path.abspath(source.file))


def _stem(source: HostSource) -> str:
    return _EXTENSIONS.sub("", os.path.basename(os.path.abspath(source.file)))


def _path_without_extensions(source: HostSource) -> str:
    return os.path.join(_folder(source), _stem(source))


def names_of(machines: Sequence[Machine], stated: Sequence[str | None]) -> list[str]:
    """Name each machine uniquely: by its stated name, else its first file's stem, else its folder."""
    firsts = [next(source for source in machine if source.kind not in _ADDITIONS) for machine in machines]
    names = [name or _stem(first) for name, first in zip(stated, firsts, strict=True)]
    for name, count in Counter(filter(None, stated)).items():
        if count > 1:
            sharers = [first for first, other in zip(firsts, stated, strict=True) if other == name]
            warn(f"{files_of(sharers)}: all call their host {name}, so each is named after its file")
    for fallback in (_stem, lambda source: os.path.basename(_folder(source))):
        counts = Counter(names)
        names = [fallback(first) if counts[n] > 1 else n for n, first in zip(names, firsts, strict=True)]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        sharers = [first for first, other in zip(firsts, names, strict=True) if other == name]
        raise InvalidFleet("their hosts would have one name", hint="rename the files", file=files_of(sharers))
    for name, given, first in zip(names, stated, firsts, strict=True):
        if name != given and _STREAM.fullmatch(first.file):
            warn(f"{first.file} does not name its host, which is therefore called {name}; add --name")
    return names
