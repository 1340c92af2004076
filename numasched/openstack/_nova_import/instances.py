"""Reads the instances of one cell database. Each holds resources on one node, or two during a move."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

import attrs
import sqlalchemy as sa

from numasched.model import Role
from numasched.model._internal import is_true
from numasched.openstack._nova_import.columns import (
    DAMAGE_ERRORS,
    Document,
    ImportWarnings,
    data_of,
    parsed,
    timestamp,
)
from numasched.openstack._nova_import.compute_nodes import NodeKey
from numasched.openstack._nova_import.database import NovaDatabase, Row

_INSTANCE_COLUMNS = """
    uuid host node vm_state task_state hidden? project_id image_ref display_name created_at
    vcpus memory_mb root_gb ephemeral_gb
"""
_MIGRATION_COLUMNS = """
    id uuid? instance_uuid source_compute source_node dest_compute dest_node migration_type status
    created_at
"""
_FINISHED = ("confirmed", "failed", "completed", "cancelled", "done", "error")
# The prefix of an instance's task state during each type of migration. Other types are resizes.
_TASKS = {"live-migration": "migrating", "evacuation": "rebuild"}
_IMAGE_PREFIX = "image_"
_IMAGE_BOOKKEEPING = ("base_image_ref", "container_format", "min_disk", "min_ram")
_DAMAGED = "a damaged instance is imported with its totals only"


@attrs.define
class InstanceClaim:
    """What one instance holds on one node. ``topology`` has the fields of Nova's object."""

    row: Row
    node: NodeKey
    flavor: Document
    consumers: tuple[str, ...]  # the UUIDs under which Placement may have its claim, the likeliest first
    since: datetime | None
    topology: Document = attrs.Factory(dict)
    image: Document = attrs.Factory(dict)
    ports: list[Document] = attrs.Factory(list)
    port_providers: dict[str, list[str]] = attrs.Factory(dict)  # their UUIDs, by port
    boot_from_volume: bool = False
    pci_requests: dict[str, Document] = attrs.Factory(dict)  # by id
    cpu: Document = attrs.Factory(dict)  # the fields of Nova's VirtCPUModel
    role: Role | None = None
    new_devices: frozenset[str] = frozenset()  # what a resize has claimed on the same node
    is_intact: bool = True
    reverting: bool = False  # the destination of its resize has been given up

    @property
    def local_gb(self) -> int:
        """The root and ephemeral disks that are on the host."""
        return int(self.flavor["ephemeral_gb"] + (0 if self.boot_from_volume else self.flavor["root_gb"]))


def read_claims(cell: NovaDatabase, notes: ImportWarnings) -> list[InstanceClaim]:
    instances = {row.uuid: row for row in cell.rows("instances", _INSTANCE_COLUMNS) if _holds_something(row)}
    # Nova calls a migration reverted while the instance is still on its way back.
    reverting = {uuid for uuid, row in instances.items() if row.task_state == "resize_reverting"}
    moves = {
        row.instance_uuid: row
        for row in cell.rows("migrations", _MIGRATION_COLUMNS, sa.column("status").not_in(_FINISHED))
        if row.status != "reverted" or row.instance_uuid in reverting
    }
    images = _image_properties(cell)
    root_volume = (sa.column("boot_index") == 0, sa.column("destination_type") == "volume")
    on_volumes = {
        row.instance_uuid for row in cell.rows("block_device_mapping", "instance_uuid", *root_volume)
    }
    ports = dict(_ports(cell, instances, notes))
    flavors: dict[str, dict[str, Document]] = {}
    claims = []
    for extra in cell.rows(
        "instance_extra", "instance_uuid flavor numa_topology pci_requests migration_context vcpu_model?"
    ):
        row = instances.pop(extra.instance_uuid, None)
        if row is None:
            continue
        try:
            if extra.flavor not in flavors:
                flavors[extra.flavor] = _flavors(extra.flavor)
            ends = _ends(row, extra, flavors[extra.flavor], moves.get(row.uuid))
        except DAMAGE_ERRORS as error:
            notes.add(_DAMAGED, row.uuid, error)
            ends = [_totals_only(row)]
        for end in ends:
            end.image = _image(row, images.get(row.uuid, {}))
            end.ports, end.port_providers = ports.get(row.uuid, ([], {}))
            end.boot_from_volume = row.uuid in on_volumes
        claims += ends
    for row in instances.values():
        notes.add(_DAMAGED, f"{row.uuid} (no row in instance_extra)")
        claims.append(_totals_only(row))
    return claims


def merge_cells(earlier: list[InstanceClaim], later: list[InstanceClaim]) -> list[InstanceClaim]:
    """Merge two cells' instances. A resize between cells is in both, and only the moving record is kept."""
    moving = {claim.row.uuid for claim in later if claim.role}
    kept = [claim for claim in earlier if claim.row.uuid not in moving]
    moving = {claim.row.uuid for claim in kept if claim.role}
    return kept + [claim for claim in later if claim.row.uuid not in moving]


def _holds_something(row: Row) -> bool:
    # A hidden row is the second record of an instance that is being resized between cells.
    offloaded = row.vm_state == "shelved_offloaded" and row.task_state != "spawning"
    return bool(row.host) and not (row.hidden or offloaded or row.vm_state == "deleted")


def _totals_only(row: Row) -> InstanceClaim:
    sizes = {key: getattr(row, key) for key in ("vcpus", "memory_mb", "root_gb", "ephemeral_gb")}
    flavor = {key: size if isinstance(size, int) and size > 0 else 0 for key, size in sizes.items()}
    return InstanceClaim(
        row, (row.host, row.node), flavor, (row.uuid,), timestamp(row.created_at), is_intact=False
    )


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


def _ends(row: Row, extra: Row, flavors: dict[str, Document], move: Row | None) -> list[InstanceClaim]:
    here = InstanceClaim(row, (row.host, row.node), flavors["cur"], (row.uuid,), timestamp(row.created_at))
    here.topology = data_of(parsed(extra.numa_topology, "numa_topology"))
    here.pci_requests = _by_id(parsed(extra.pci_requests, "pci_requests") or [])
    here.cpu = data_of(parsed(extra.vcpu_model, "vcpu_model"))
    if move is None:
        return [here]
    context = data_of(parsed(extra.migration_context, "migration_context"))
    if move.status == "reverted":
        return [_back_on_source(here, move, flavors, context)]
    # The source's claim passes to the migration before a destination is even chosen.
    if not _is_under_way(move, row):
        return [attrs.evolve(here, consumers=(row.uuid, move.uuid))]
    here.consumers = (move.uuid, row.uuid)
    if not move.dest_compute:
        return [here]
    if context.get("migration_id") != move.id:
        if here.topology or move.migration_type != "live-migration":
            return [here]  # the destination has not claimed yet
        context = {}  # a guest without cells migrates live with no claim
    here.since = timestamp(move.created_at)
    new_devices = data_of(context.get("new_pci_devices")).get("objects", ())
    here.new_devices = frozenset(data_of(device)["address"] for device in new_devices)
    if move.migration_type not in ("resize", None):
        flavors = {}  # a resize that failed leaves its new flavor behind
    origin = move.source_compute, move.source_node or row.node  # a live migration names it after the claim
    source = _end(here, Role.SOURCE, origin, "old", flavors, context)
    destination = _end(here, Role.DESTINATION, (move.dest_compute, move.dest_node), "new", flavors, context)
    return [source, attrs.evolve(destination, consumers=(row.uuid,))]


def _back_on_source(
    here: InstanceClaim, move: Row, flavors: dict[str, Document], context: Document
) -> InstanceClaim:
    """An instance whose resize is being reverted, once the destination has freed its pins and devices.

    Nova then restores its topology, its host and flavor, and its claim in Placement in separate steps.
    """
    source = move.source_compute, move.source_node
    if context.get("migration_id") == move.id:
        here = _end(here, None, source, "old", flavors, context)
    return attrs.evolve(here, node=source, consumers=(move.uuid, here.row.uuid), reverting=True)


def _is_under_way(move: Row, instance: Row) -> bool:
    """Whether the instance's task is this migration. Nova ignores other unfinished migrations."""
    task = "resized" if instance.vm_state == "resized" else instance.task_state or ""
    busy = task.startswith(_TASKS.get(move.migration_type, "resize"))
    return busy and instance.host in (move.source_compute, move.dest_compute)


def _end(
    here: InstanceClaim,
    role: Role | None,
    node: NodeKey,
    which: str,
    flavors: dict[str, Document],
    context: Document,
) -> InstanceClaim:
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


def _image_properties(cell: NovaDatabase) -> dict[str, dict[str, str]]:
    found: dict[str, dict[str, str]] = defaultdict(dict)
    of_images = sa.column("key").startswith(_IMAGE_PREFIX, autoescape=True)
    for instance, key, value in cell.rows("instance_system_metadata", "instance_uuid key value", of_images):
        name = key[len(_IMAGE_PREFIX) :]  # the database may have matched the prefix in another case
        if value is not None and name not in _IMAGE_BOOKKEEPING:
            found[instance][name] = value
    return found


def _image(row: Row, properties: dict[str, str]) -> Document:
    return {
        "id": row.image_ref or None,
        "disk_format": properties.get("disk_format") or None,
        "properties": {key: value for key, value in properties.items() if key != "disk_format"},
    }


def _ports(
    cell: NovaDatabase, instances: dict[str, Row], notes: ImportWarnings
) -> Iterator[tuple[str, tuple[list[Document], dict[str, list[str]]]]]:
    for instance, text in cell.rows("instance_info_caches", "instance_uuid network_info"):
        if instance in instances:
            try:
                vifs = parsed(text, "network_info") or ()
                yield instance, ([_port(vif) for vif in vifs], {vif["id"]: _providers(vif) for vif in vifs})
            except DAMAGE_ERRORS as error:
                notes.add("an instance's damaged list of ports is left out", instance, error)


def _port(vif: Document) -> Document:
    network = (vif.get("network") or {}).get("meta") or {}
    return {
        "id": vif["id"],
        "vnic_type": vif.get("vnic_type") or "normal",
        "physnet": network.get("physical_network") or None,
        "tunneled": bool(network.get("tunneled")),
        "trusted": is_true(str((vif.get("profile") or {}).get("trusted"))),
    }


def _providers(vif: Document) -> list[str]:
    """The providers that the port is bound to: one, or in the newer shape one for each request group."""
    bound = (vif.get("profile") or {}).get("allocation") or {}
    return [bound] if isinstance(bound, str) else list(bound.values())
