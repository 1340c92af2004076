"""Making one flat provider say what the store says of its host. It is safe beside any other work."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import attrs

from numasched.errors import printable
from numasched.formats._internal import amounts_in_words
from numasched.hardware._internal import Overcommit
from numasched.model import Allocation, Host
from numasched.openstack._placement.client import Refusal
from numasched.openstack._placement.mirror.marks import Row, State, edit_hosts, new_mark, rows_of, with_marks
from numasched.openstack._placement.providers import Provider, ProviderInventory, counts_of, flat_provider
from numasched.openstack._placement.remote import MIRRORED, Remote, Seen, keeping_used, same_inventories
from numasched.stores._internal import Backend, slot_of

FOREIGN_PROVIDER, FOREIGN_CONSUMER, REFUSED = "foreign-provider", "foreign-consumer", "refused"
_BEYOND_REPAIR = (FOREIGN_PROVIDER, FOREIGN_CONSUMER, REFUSED)


@attrs.frozen
class Drift:
    """One way in which Placement differed from the store, and whether it was ``repaired``.

    ``kind`` is ``missing-provider``, ``stale-provider``, ``inventory``, ``traits``, ``missing-consumer``,
    ``amounts``, ``orphan``, ``abandoned-claim`` or ``unfinished-release``; or else ``foreign-provider``,
    ``foreign-consumer`` or ``refused``, which are never repaired. `str` gives a sentence.
    """

    kind: str
    host: str
    problem: str
    instance: str | None = None
    consumer: str | None = None
    repaired: bool = False

    def __str__(self) -> str:
        return printable(f"{self.host}: {self.problem}")


def foreign_provider(host: str, uuid: str) -> Drift:
    return Drift(FOREIGN_PROVIDER, host, f"provider {uuid} has its name, and is not ours")


def foreign_consumer(host: str, uuid: str, resources: Mapping[str, int]) -> Drift:
    problem = f"consumer {uuid} holds {amounts_in_words(resources)}, and is not ours"
    return Drift(FOREIGN_CONSUMER, host, problem, consumer=uuid)


class Aligner:
    def __init__(self, backend: Backend, remote: Remote, defaults: Overcommit) -> None:
        self.backend = backend
        self.remote = remote
        self.defaults = defaults

    def align(self, name: str, *, repair: bool = True) -> list[Drift]:
        """A repair may rest on a reading that is already old, so it looks again until nothing is left."""
        tried: dict[Drift, None] = {}
        refused: dict[str, str] = {}
        objections: set[str] = set()
        for _ in self.remote.attempts(f"updating host {printable(name)}"):
            survey = _Survey(self, name, refused)
            left = list(survey.drifts())
            repairable = [drift for drift in left if drift.kind not in _BEYOND_REPAIR]
            if not (repair and repairable):
                break
            tried |= dict.fromkeys(repairable)
            try:
                refused |= survey.repair()
            except Refusal as refusal:
                if refusal.detail in objections:  # once, it may only mean that another was quicker
                    left.append(Drift(REFUSED, name, str(refusal)))
                    break
                if not refusal.is_race:
                    objections.add(refusal.detail)
        unplaced = {drift.instance for drift in left if drift.instance}
        repaired = [drift for drift in tried if drift not in left and drift.instance not in unplaced]
        return [attrs.evolve(drift, repaired=True) for drift in repaired] + left

    def read(self, name: str) -> Host | None:
        stored = self.backend.read_host(name)
        return stored.host if stored else None

    def adopt(self, name: str) -> None:
        """Give consumers to the allocations that were made without the mirror."""
        provider = self.remote.flat_uuid(name)

        def adopted(host: Host) -> Host:
            slots = {slot_of(each) for each in host.allocations} - rows_of(host, provider).keys()
            return with_marks(host, {slot: new_mark(provider, State.ACTIVE) for slot in slots})

        edit_hosts(self.backend, [name], lambda hosts: {n: adopted(hosts[n]) for n in hosts})


class _Survey:
    """Placement is read between two readings of the store, so that work under way is not taken for drift.

    A row comes before its consumer and goes after it. So a consumer that the second reading lacks is an
    orphan, and a row that is active in both should have been seen.
    """

    def __init__(self, aligner: Aligner, name: str, refused: Mapping[str, str]) -> None:
        self._aligner = aligner
        self._remote = remote = aligner.remote
        self._name = name
        self._uuid = uuid = remote.flat_uuid(name)
        self._refused = refused
        before = aligner.read(name)
        self._seen = remote.read(uuid)
        host = aligner.read(name)
        self._wanted = None if host is None else flat_provider(host, aligner.defaults)

        rows = rows_of(host, uuid) if host else {}
        earlier = {row.mark for row in rows_of(before, uuid).values()} if before else set()
        self._held = held = self._seen.consumers if self._seen else {}
        self._unadopted = [each for each in host.allocations if slot_of(each) not in rows] if host else []
        self._wrong = [
            row
            for row in rows.values()
            if row.mark.state is State.ACTIVE
            and row.mark in earlier
            and counts_of(row.allocation) != self._amounts_of(row)
        ]
        strangers = sorted(held.keys() - {row.mark.consumer for row in rows.values()})
        verdicts = {consumer: remote.is_ours(consumer, MIRRORED) for consumer in strangers}
        self._orphans = [consumer for consumer, ours in verdicts.items() if ours]
        self._foreign = [consumer for consumer, ours in verdicts.items() if ours is False]
        self._writable = [row for row in self._wrong if row.mark.consumer not in refused]
        rewritten = {row.mark.consumer for row in self._writable}
        self._remaining = {consumer for consumer in held if verdicts.get(consumer, False) is False}
        self._staying = self._remaining - rewritten

    def _amounts_of(self, row: Row) -> Mapping[str, int]:
        held = self._held.get(row.mark.consumer)
        return held.resources if held else {}

    def drifts(self) -> Iterator[Drift]:
        name, seen, wanted = self._name, self._seen, self._wanted
        if seen is None and wanted is not None:
            if other := self._remote.namesake(wanted.name, self._uuid):
                yield foreign_provider(name, other)
                return
            yield Drift("missing-provider", name, "has no provider")
        elif seen is not None:
            if not same_inventories(seen.inventories, self._inventories(seen)) and (wanted or self._foreign):
                yield Drift("inventory", name, "its provider has another inventory")
            if wanted is None and not self._foreign:
                yield Drift("stale-provider", name, "has a provider, but is not in the store")
            if wanted is not None and seen.traits != self._remote.traits_for(wanted):
                yield Drift("traits", name, "its provider has other traits")
        for consumer in self._orphans:
            problem = f"a consumer holds {amounts_in_words(self._held[consumer].resources)} for no claim"
            yield Drift("orphan", name, problem, consumer=consumer)
        yield from (self._missing(each) for each in self._unadopted if counts_of(each))
        yield from map(self._drift_of, self._wrong)
        yield from (foreign_consumer(name, each, self._held[each].resources) for each in self._foreign)

    def _drift_of(self, row: Row) -> Drift:
        instance, consumer = row.allocation.instance, row.mark.consumer
        if consumer in self._refused:
            problem = f"Placement has no room for {instance}: {self._refused[consumer]}"
            return Drift(REFUSED, self._name, problem, instance, consumer)
        if consumer not in self._held:
            return self._missing(row.allocation)
        problem = (
            f"{instance} holds {amounts_in_words(counts_of(row.allocation))}, and its consumer other amounts"
        )
        return Drift("amounts", self._name, problem, instance, consumer)

    def _missing(self, allocation: Allocation) -> Drift:
        problem = f"{allocation.instance} has no consumer"
        return Drift("missing-consumer", self._name, problem, allocation.instance)

    def _inventories(self, seen: Seen) -> dict[str, ProviderInventory]:
        return keeping_used(self._wanted.inventories if self._wanted else {}, seen, self._staying)

    def repair(self) -> dict[str, str]:
        """Returns Placement's reasons for the consumers that it would not take."""
        for consumer in self._orphans:
            self._remote.release(consumer)
        if self._unadopted:
            self._aligner.adopt(self._name)
        if self._wanted is not None:
            return self._provide(self._wanted)
        if self._seen is not None:  # emptied first, since someone else's consumer or child may keep it
            self._remote.put_inventories(self._seen, self._inventories(self._seen))
        if not self._foreign:
            self._remote.remove(self._uuid)
        return {}

    def _provide(self, wanted: Provider) -> dict[str, str]:
        remote = self._remote
        seen = self._seen or remote.create(wanted.name, self._uuid)
        if seen.traits != (traits := remote.traits_for(wanted)):
            seen = remote.put_traits(seen, traits)
        generations = {consumer: held.generation for consumer, held in self._held.items()}
        consumers = [row.as_consumer(generations.get(row.mark.consumer)) for row in self._writable]
        if not same_inventories(seen.inventories, self._inventories(seen)):
            if changed := [each for each in consumers if each.generation is not None]:
                try:
                    remote.reshape(seen, self._inventories(seen), changed)
                    return {}
                except Refusal as refusal:  # if some of them do not fit, the rest go one by one
                    if refusal.is_race:
                        raise
            remote.put_inventories(seen, keeping_used(wanted.inventories, seen, self._remaining))
        for consumer in consumers:
            if not any(consumer.holds.values()):
                remote.release(consumer.uuid)
        return remote.write_each(consumers)
