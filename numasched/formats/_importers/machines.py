"""Which files describe the same machine, and what each machine is called."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence

from numasched.errors import InvalidFleet, some_of, warn
from numasched.formats._importers.sources import Kind, Source

Machine = list[Source]

_COMPLETE = (Kind.SYSFS, Kind.CAPABILITIES, Kind.HWLOC, Kind.NUMA_TOPOLOGY)
_ADDITIONS = (Kind.NODEDEV, Kind.PCI_STATS, Kind.CONF)
_EXTENSIONS = re.compile(
    r"(?<=.)(\.(xml|txt|out|json|tar|tgz|gz|bz2|xz|conf|nova\.conf"
    r"|lscpu|numactl|nodedev|numa_topology|pci_stats))+$",
    re.I,
)
_STREAM = re.compile(r"/dev/stdin|/(dev|proc/self)/fd/[0-9]+")


def machines_of(sources: Sequence[Source], *, named: bool) -> list[Machine]:
    """Sort the sources by machine. A name given by the user says that they are all of one."""
    topologies = [source for source in sources if source.kind not in _ADDITIONS]
    if not topologies:
        raise InvalidFleet(
            "describes no CPUs or memory" if sources else "no host description was given",
            hint="add the output of virsh capabilities, lstopo or lscpu, or import the local machine",
            file=files_of(sources) or None,
        )
    if _complement_each_other(topologies, most_complete=len(_COMPLETE) if named else 1):
        return [list(sources)]
    if named:
        raise InvalidFleet("several hosts are described, but one name is given", file=files_of(topologies))
    return _several(topologies, [source for source in sources if source.kind in _ADDITIONS])


def files_of(sources: Sequence[Source]) -> str:
    """For a message: the first few."""
    return some_of(dict.fromkeys(source.file for source in sources), 3)


def _complement_each_other(topologies: Sequence[Source], most_complete: int = 1) -> bool:
    kinds = [source.kind for source in topologies]
    return len(set(kinds)) == len(kinds) and sum(kind in _COMPLETE for kind in kinds) <= most_complete


def _several(topologies: list[Source], additions: list[Source]) -> list[Machine]:
    """A folder for each machine, or else a stem for each: a/lscpu.txt or a.lscpu."""
    by_folder = _grouped(topologies, _folder)
    key = _folder if all(map(_complement_each_other, by_folder.values())) else _path_without_extensions
    homes = {
        place: [group] if _complement_each_other(group) else [[source] for source in group]
        for place, group in _grouped(topologies, key).items()
    }
    machines = [machine for home in homes.values() for machine in home]
    # A nova.conf that is no machine's own applies to all, and comes first so that their own wins.
    for source in sorted(additions, key=lambda addition: key(addition) in homes):
        owners = homes.get(key(source), machines)
        if source.kind is not Kind.CONF and len(owners) > 1:
            hint = "give each host's files a folder or a stem of their own"
            raise InvalidFleet("which host has these devices is not clear", hint=hint, file=source.file)
        for machine in owners:
            machine.append(source)
    return machines


def _grouped(sources: list[Source], key: Callable[[Source], str]) -> dict[str, list[Source]]:
    groups: dict[str, list[Source]] = {}
    for source in sources:
        groups.setdefault(key(source), []).append(source)
    return groups


def _folder(source: Source) -> str:
    return os.path.dirname(os.path.abspath(source.file))


def _stem(source: Source) -> str:
    return _EXTENSIONS.sub("", os.path.basename(os.path.abspath(source.file)))


def _path_without_extensions(source: Source) -> str:
    return os.path.join(_folder(source), _stem(source))


def names_of(machines: Sequence[Machine], stated: Sequence[str | None]) -> list[str]:
    """The stated name, else the stem of the first file, else its folder: the first that no other has."""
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
