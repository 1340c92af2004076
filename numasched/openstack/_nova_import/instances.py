"""The instances of one cell database, each with what it holds on one node, or on two during a move."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

import attrs
import sqlalchemy as sa

from numasched.model import Role
from numasched.openstack._nova_import.columns import DAMAGE, Document, Notes, data_of, moment, parsed
from numasched.openstack._nova_import.database import Database, Row
from numasched.openstack._nova_import.nodes import NodeKey

_INSTANCE_COLUMNS = """
    uuid host node vm_state task_state hidden? project_id image_ref display_name created_at
    vcpus memory_mb root_gb ephemeral_gb
"""
_MIGRATION_COLUMNS = """
    id uuid? instance_uuid source_compute source_node dest_compute dest_node migration_type created_at
"""
_FINISHED = ("confirmed", "reverted", "failed", "completed", "cancelled", "done", "error")
# How the task states begin that an instance has during each type of migration; the rest are resizes.
_TASKS = {"live-migration": "migrating", "evacuation": "rebuild"}
_OF_IMAGE = "image_"
_IMAGE_BOOKKEEPING = ("base_image_ref", "container_format", "min_disk", "min_ram")
_DAMAGED = "a damaged instance is imported with its totals only"


@attrs.define
class Holding:
    """What one instance holds on one node. ``topology`` has the fields of Nova's object."""

    row: Row
    node: NodeKey
    flavor: Document
    consumers: tuple[str, ...]  # under which Placement may have it, the likeliest first
    since: datetime | None
    topology: Document = attrs.Factory(dict)
    image: Document = attrs.Factory(dict)
    ports: list[Document] = attrs.Factory(list)
    pci_requests: dict[str, Document] = attrs.Factory(dict)  # by id
    role: Role | None = None
    new_devices: frozenset[str] = frozenset()  # what a resize has claimed on the same node
    sound: bool = True


def read_holdings(cell: Database, notes: Notes) -> list[Holding]:
    instances = {row.uuid: row for row in cell.rows("instances", _INSTANCE_COLUMNS) if _holds_something(row)}
    unfinished = sa.column("status").not_in(_FINISHED)
    moves = {row.instance_uuid: row for row in cell.rows("migrations", _MIGRATION_COLUMNS, unfinished)}
    images = _image_properties(cell)
    root_volume = (sa.column("boot_index") == 0, sa.column("destination_type") == "volume")
    on_volumes = {
        row.instance_uuid for row in cell.rows("block_device_mapping", "instance_uuid", *root_volume)
    }
    ports = dict(_ports(cell, instances, notes))
    flavors: dict[str, dict[str, Document]] = {}
    holdings = []
    for extra in cell.rows(
        "instance_extra", "instance_uuid flavor numa_topology pci_requests migration_context"
    ):
        row = instances.pop(extra.instance_uuid, None)
        if row is None:
            continue
        try:
            if extra.flavor not in flavors:
                flavors[extra.flavor] = _flavors(extra.flavor)
            ends = _ends(row, extra, flavors[extra.flavor], moves.get(row.uuid))
        except DAMAGE as error:
            notes.add(_DAMAGED, row.uuid, error)
            ends = [_bare(row)]
        for end in ends:
            end.image = _image(row, images.get(row.uuid, {}))
            end.ports = ports.get(row.uuid, [])
            if row.uuid in on_volumes:
                end.flavor = {**end.flavor, "root_gb": 0}
        holdings += ends
    for row in instances.values():
        notes.add(_DAMAGED, f"{row.uuid} (no row in instance_extra)")
        holdings.append(_bare(row))
    return holdings


def across_cells(earlier: list[Holding], later: list[Holding]) -> list[Holding]:
    """A resize between cells is recorded in both, and for a moment neither record is hidden."""
    moving = {holding.row.uuid for holding in later if holding.role}
    kept = [holding for holding in earlier if holding.row.uuid not in moving]
    moving = {holding.row.uuid for holding in kept if holding.role}
    return kept + [holding for holding in later if holding.row.uuid not in moving]


def _holds_something(row: Row) -> bool:
    # The hidden one is the spare record of a resize between cells.
    offloaded = row.vm_state == "shelved_offloaded" and row.task_state != "spawning"
    return bool(row.host) and not (row.hidden or offloaded or row.vm_state == "deleted")


def _bare(row: Row) -> Holding:
    sizes = {key: getattr(row, key) for key in ("vcpus", "memory_mb", "root_gb", "ephemeral_gb")}
    flavor = {key: size if isinstance(size, int) and size > 0 else 0 for key, size in sizes.items()}
    return Holding(row, (row.host, row.node), flavor, (row.uuid,), moment(row.created_at), sound=False)


def _flavors(text: str) -> dict[str, Document]:
    """The current flavor, and during a resize the old or the new one."""
    found = {}
    for which, flavor in parsed(text, "flavor").items():
        if data := data_of(flavor):
            found[which] = {
                "name": data.get("name") or None,
                "extra_specs": dict(data.get("extra_specs") or {}),
                **{key: int(data[key]) for key in ("vcpus", "memory_mb")},
                **{key: int(data.get(key) or 0) for key in ("root_gb", "ephemeral_gb", "swap")},
            }
    return found


def _ends(row: Row, extra: Row, flavors: dict[str, Document], move: Row | None) -> list[Holding]:
    here = Holding(row, (row.host, row.node), flavors["cur"], (row.uuid,), moment(row.created_at))
    here.topology = data_of(parsed(extra.numa_topology, "numa_topology"))
    here.pci_requests = _by_id(parsed(extra.pci_requests, "pci_requests") or [])
    if move is None:
        return [here]
    # The source's claim passes to the migration before a destination is even chosen.
    if not _is_under_way(move, row):
        return [attrs.evolve(here, consumers=(row.uuid, move.uuid))]
    here.consumers = (move.uuid, row.uuid)
    if not move.dest_compute:
        return [here]
    context = data_of(parsed(extra.migration_context, "migration_context"))
    if context.get("migration_id") != move.id:
        if here.topology or move.migration_type != "live-migration":
            return [here]  # the destination has not claimed yet
        context = {}  # a guest without cells migrates live with no claim
    here.since = moment(move.created_at)
    new_devices = data_of(context.get("new_pci_devices")).get("objects", ())
    here.new_devices = frozenset(data_of(device)["address"] for device in new_devices)
    if move.migration_type not in ("resize", None):
        flavors = {}  # a resize that failed leaves its new flavor behind
    origin = move.source_compute, move.source_node or row.node  # a live migration names it after the claim
    source = _end(here, Role.SOURCE, origin, "old", flavors, context)
    destination = _end(here, Role.DESTINATION, (move.dest_compute, move.dest_node), "new", flavors, context)
    return [source, attrs.evolve(destination, consumers=(row.uuid,))]


def _is_under_way(move: Row, instance: Row) -> bool:
    """Any other unfinished migration is a leftover, and Nova counts nothing for it."""
    task = "resized" if instance.vm_state == "resized" else instance.task_state or ""
    busy = task.startswith(_TASKS.get(move.migration_type, "resize"))
    return busy and instance.host in (move.source_compute, move.dest_compute)


def _end(
    here: Holding, role: Role, node: NodeKey, which: str, flavors: dict[str, Document], context: Document
) -> Holding:
    requests = data_of(context.get(f"{which}_pci_requests")).get("requests", ())
    return attrs.evolve(
        here,
        role=role,
        node=node,
        flavor=flavors.get(which, here.flavor),
        topology=data_of(context.get(f"{which}_numa_topology")),
        pci_requests=here.pci_requests | _by_id([data_of(request) for request in requests]),
    )


def _by_id(requests: list[Document]) -> dict[str, Document]:
    return {request["request_id"]: request for request in requests}


def _image_properties(cell: Database) -> dict[str, dict[str, str]]:
    found: dict[str, dict[str, str]] = defaultdict(dict)
    of_images = sa.column("key").startswith(_OF_IMAGE, autoescape=True)
    for instance, key, value in cell.rows("instance_system_metadata", "instance_uuid key value", of_images):
        name = key[len(_OF_IMAGE) :]  # the database may have matched the prefix in another case
        if value is not None and name not in _IMAGE_BOOKKEEPING:
            found[instance][name] = value
    return found


def _image(row: Row, properties: dict[str, str]) -> Document:
    return {
        "id": row.image_ref or None,
        "disk_format": properties.get("disk_format") or None,
        "properties": {key: value for key, value in properties.items() if key != "disk_format"},
    }


def _ports(cell: Database, instances: dict[str, Row], notes: Notes) -> Iterator[tuple[str, list[Document]]]:
    for instance, text in cell.rows("instance_info_caches", "instance_uuid network_info"):
        if instance in instances:
            try:
                yield instance, [_port(vif) for vif in parsed(text, "network_info") or ()]
            except DAMAGE as error:
                notes.add("an instance's damaged list of ports is left out", instance, error)


def _port(vif: Document) -> Document:
    network = (vif.get("network") or {}).get("meta") or {}
    return {
        "id": vif["id"],
        "vnic_type": vif.get("vnic_type") or "normal",
        "physnet": network.get("physical_network") or None,
        "tunneled": bool(network.get("tunneled")),
    }
