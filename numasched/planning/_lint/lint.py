"""`lint`: run every check on each flavor, and order the findings."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from numasched.errors import InvalidRequest
from numasched.formats import load_image
from numasched.formats._internal import Source, file_of
from numasched.model import Flavor, Image
from numasched.planning._lint import keys
from numasched.planning._lint.fleet import EmptyFleet
from numasched.planning._lint.keys import Finding
from numasched.planning._lint.reading import Entry, Malformed, WithImage, flavors_to_lint
from numasched.planning._plan import Progress
from numasched.scheduler import Scheduler


def lint(
    scheduler: Scheduler,
    flavors: Iterable[Flavor | Mapping[str, Any]] | Source,
    *,
    image: Image | Source | None = None,
    progress: Progress | None = None,
) -> tuple[Finding, ...]:
    """Find the faults of flavors, given as values or as anything that `~numasched.load_flavors` reads.

    Each is checked with the ``image``, or else with that of its request, if it has one.
    With a scheduler that has no hosts, the checks that need a fleet are left out. The findings come flavor
    by flavor, errors first. A flavor without a name is called by its place in the list, as ``flavor 1``.
    A malformed entry of a list is a finding too. Raises `InvalidRequest` if no flavor can be read.
    """
    listed = flavors_to_lint(flavors if isinstance(flavors, Mapping) or file_of(flavors) else list(flavors))  # type: ignore[arg-type]
    return findings_of(scheduler, listed, None if image is None else load_image(image), progress)


def findings_of(
    scheduler: Scheduler, listed: Sequence[Entry], image: Image | None, progress: Progress | None
) -> tuple[Finding, ...]:
    """Run `lint` on what `flavors_to_lint` has read."""
    fleet = EmptyFleet(scheduler)
    found: list[tuple[int, Finding]] = []
    names = [flavor.name or f"flavor {number}" for number, flavor in enumerate(listed, 1)]
    for index, flavor in enumerate(listed):
        found += [(index, finding) for finding in _faults_of(index, flavor, image, scheduler, fleet)]
        if progress:
            progress(index + 1, len(listed))
    found += fleet.legacy_conflicts(names)
    found.sort(key=lambda pair: (pair[0], pair[1].severity))
    named = [attrs.evolve(finding, flavor=names[index]) for index, finding in found]
    return (*named, *fleet.mixed_legacy_hosts())


def _faults_of(
    index: int, flavor: Entry, image: Image | None, scheduler: Scheduler, fleet: EmptyFleet
) -> Iterator[Finding]:
    if isinstance(flavor, Malformed):
        yield keys.refusal("invalid-flavor", flavor.fault)
        return
    if isinstance(flavor, WithImage):
        image, flavor = image or flavor.image, flavor.flavor
    image = image or Image()
    yield from keys.misspellings(flavor)
    yield from keys.wrong_values(flavor)
    yield from keys.ignored_keys(flavor, fleet.plugins)
    flavor = keys.without_misspellings(flavor)
    faults = list(keys.unknown_names(flavor, scheduler.conf, fleet.device_profiles))
    try:
        guest = keys.guest_without_devices(flavor, image)
        faults += [*keys.page_faults(guest), *keys.keys_without_effect(flavor, image, guest, scheduler.conf)]
        if all(fault.severity != "error" for fault in faults):
            faults += fleet.try_flavor(index, flavor, image, guest)
    except InvalidRequest as fault:
        faults.append(keys.refusal("invalid-flavor", fault))
    yield from faults
