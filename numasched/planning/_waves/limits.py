"""What limits the size of a wave, and the lower bound on the number of waves that follows."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Hashable, Iterator

from numasched.fleet._internal import FleetView
from numasched.hardware._internal import Pool, free
from numasched.model._internal import is_enabled
from numasched.planning._bounds import conserved_resources


class WaveLimits:
    """The operator's limits, and the room that the fleet has to spare. No move changes either."""

    def __init__(self, view: FleetView, max_hosts: int | None, label: str | None, max_domains: int) -> None:
        self.max_hosts = max_hosts or len(view.hosts) or 1
        self.max_domains = max_domains if label else len(view.hosts) or 1
        #: A host without the label is a domain of its own.
        self.domain: dict[str, Hashable] = {
            name: (label and view.domain(name, label)) or (name,) for name in view.hosts
        }
        usages = {name: view.usage(host) for name, host in view.hosts.items()}
        resources = conserved_resources(list(view.hosts.values()), list(usages.values()))
        #: For each resource, what is free, and what each host withholds while it is out.
        self._spare = [0] * len(resources)
        self._sizes = {name: [0] * len(resources) for name in usages}
        #: The largest share of any resource that is in use on each host.
        self.load = dict.fromkeys(usages, 0.0)
        for name, usage in usages.items():
            takes_guests = view.hosts[name].up and is_enabled(view.hosts[name])
            for index, (resource, *others) in enumerate(resources):
                used, room = usage.used.get(resource, 0), max(free(usage, Pool(resource)), 0)
                if used:
                    self.load[name] = max(self.load[name], used / (used + room))
                # A host that is down takes no guest either, under the rules for moves.
                if takes_guests and not others:
                    self._spare[index] += room
                    self._sizes[name][index] = used + room

    def size(self, name: str) -> float:
        """Return the largest share of the spare room that the host needs to be out."""
        pairs = zip(self._sizes[name], self._spare, strict=True)
        return max([size / spare for size, spare in pairs if spare], default=0.0)

    def fewest_waves(self, names: Collection[str]) -> int:
        """Return a lower bound on the waves in which each of these hosts is out once."""
        return max(self._bounds(names)) if names else 0

    def _bounds(self, names: Collection[str]) -> Iterator[int]:
        yield math.ceil(len(names) / self.max_hosts)
        domains = Counter(self.domain[name] for name in names)
        visits = sum([math.ceil(hosts / self.max_hosts) for hosts in domains.values()])
        yield math.ceil(visits / self.max_domains)
        # The hosts in service hold every guest, so a wave's hosts cannot add up to more than the spare.
        for index, spare in enumerate(self._spare):
            sizes = sorted([self._sizes[name][index] for name in names], reverse=True)
            if spare and sizes[0] <= spare:
                yield math.ceil(sum(sizes) / spare)
                for count, size in enumerate(sizes, 1):
                    yield math.ceil(count / (spare // size)) if size else 1
