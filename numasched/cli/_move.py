"""The ``numasched move`` command."""

from __future__ import annotations

import argparse

import attrs

from numasched.cli import _options as options
from numasched.cli._output import DONE, print_result
from numasched.cli._release import release
from numasched.cli._selections import selections_text
from numasched.errors import InvalidRequest, printable, warn
from numasched.formats import dump
from numasched.formats._internal import fields, load_document
from numasched.model import NumaPolicy, Operation
from numasched.scheduler import Scheduler, Selection
from numasched.scheduler._internal import end_claim

_SHELVE = "shelve"
_MOVES = [str(operation) for operation in Operation if operation is not Operation.BOOT]
_MOVE_OPTIONS = ("to", "request", "flavor", "image", "availability_zone", "in_place", "preempt")
_PORT_OPTIONS = ("vnic_type", "physnet", "numa_affinity_policy")
_read_metadata = fields.free_form()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("instance", metavar="INSTANCE", help="the instance")
    options.add_store(parser)
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("--operation", choices=[*_MOVES, _SHELVE], help="start this move")
    action.add_argument("--confirm", action="store_true", help="end its move, and keep the destination")
    action.add_argument("--revert", action="store_true", help="end its move, and keep the source")
    action.add_argument("--attach-port", metavar="ID", help="give it a port; it keeps its host and pins")
    action.add_argument("--detach-port", metavar="ID", help="take this port away")
    action.add_argument("--attach-device", metavar="ALIAS", help="give it one more device of this PCI alias")
    action.add_argument("--detach-device", metavar="ADDRESS", help="take this device away")
    options.add_input_file(action, "--set-metadata", "a JSON or YAML mapping, to replace its metadata")
    parser.add_argument(
        "--request-id",
        metavar="ID",
        help="start the move or attach the device at most once, or end only the move of this id",
    )
    move = parser.add_argument_group("with --operation; what is left out stays as it was")
    move.add_argument(
        "--to", metavar="HOST", help="the destination; like force_hosts, it skips the configured filters"
    )
    options.add_input_file(
        move, "--request", "a request document, which unshelve needs whole; the other options win over it"
    )
    options.add_input_file(move, "--flavor", "the new flavor, for resize and unshelve")
    options.add_input_file(move, "--image", "the new image, for rebuild and unshelve")
    move.add_argument("--availability-zone", metavar="ZONE", help="the zone to go to")
    move.add_argument(
        "--in-place", action="store_true", default=None, help="resize it without moving its pins"
    )
    move.add_argument(
        "--preempt", action="store_true", default=None, help="if it fits nowhere, choose victims to release"
    )
    port = parser.add_argument_group("with --attach-port")
    port.add_argument("--vnic-type", metavar="TYPE", help="Neutron's type of port; default: direct")
    port.add_argument("--physnet", metavar="NAME", help="the port's physical network")
    port.add_argument(
        "--numa-affinity-policy",
        choices=list(map(str, NumaPolicy)),
        help="how near to the guest's cells the device must be; default: the flavor's or image's",
    )
    options.add_config(parser)
    options.add_format(parser)


def run(args: argparse.Namespace) -> int:
    _refuse_unless(args, _MOVE_OPTIONS, args.operation in _MOVES, "an --operation that places the instance")
    _refuse_unless(args, _PORT_OPTIONS, args.attach_port is not None, "--attach-port")
    takes_id = args.operation or args.confirm or args.revert or args.attach_device is not None
    _refuse_unless(args, ("request_id",), takes_id, "--operation, --confirm, --revert or --attach-device")
    store = options.store_of(args)
    if args.operation == _SHELVE:
        return release(args, store, [args.instance])
    if args.confirm or args.revert:
        ending = "confirmed" if args.confirm else "reverted"
        changed = end_claim(store, f"move {ending}", args.instance, args.request_id)
        name = printable(args.instance)
        for_id = "" if args.request_id is None else f" for request {printable(args.request_id)}"
        text = f"The move of {name} is {ending}." if changed else f"{name} is not moving{for_id}."
        print_result(args, {"instance": args.instance, ending: changed}, lambda: text)
    else:
        scheduler = Scheduler(store, options.config_of(args))
        selections = [_place(args, scheduler)]
        print_result(args, selections, lambda: selections_text(selections, scheduler.fleet))
    return DONE


def _refuse_unless(args: argparse.Namespace, names: tuple[str, ...], wanted: bool, action: str) -> None:
    for name in names:
        if not wanted and getattr(args, name) is not None:
            raise InvalidRequest(f"goes only with {action}", key=f"--{name.replace('_', '-')}")


def _place(args: argparse.Namespace, scheduler: Scheduler) -> Selection:
    if args.attach_port is not None:
        port = {name: getattr(args, name) for name in _PORT_OPTIONS}
        port |= {"id": args.attach_port, "vnic_type": args.vnic_type or "direct"}
        return scheduler.attach_port(args.instance, port)
    if args.detach_port is not None:
        return scheduler.detach_port(args.instance, args.detach_port)
    if args.attach_device is not None:
        return scheduler.attach_device(args.instance, args.attach_device, args.request_id)
    if args.detach_device is not None:
        return scheduler.detach_device(args.instance, args.detach_device)
    if args.set_metadata is not None:
        return scheduler.set_metadata(
            args.instance, load_document(args.set_metadata, _read_metadata, InvalidRequest)
        )
    with options.errors_name_request_files(args):
        return scheduler.schedule(_request_of(args, scheduler))[0]


def _request_of(args: argparse.Namespace, scheduler: Scheduler) -> dict[str, object]:
    document = options.unchecked_request_of(args)
    if document.flavor is None and args.operation in (Operation.RESIZE, Operation.UNSHELVE):
        raise InvalidRequest(f"is required to {args.operation}, unless --request has one", key="--flavor")
    if document.instance not in (None, args.instance):
        raise InvalidRequest(f"is not {args.instance}", key="instance", value=document.instance)
    if document.instances or document.num_instances != 1:
        raise InvalidRequest(
            "a move is for one instance", key="instances" if document.instances else "num_instances"
        )
    if args.request is None and args.operation == Operation.UNSHELVE:
        warn(
            f"nothing is kept of a shelved guest, so {printable(args.instance)} comes back without ports, "
            "a project or a server group; give its whole request with --request"
        )
    given = {
        "instance": args.instance,
        "operation": args.operation,
        "request_id": args.request_id,
        "availability_zone": args.availability_zone,
        "in_place": args.in_place,
        "preempt": args.preempt,
        # A mistyped name is bad input, with the likely spelling, and not a refusal by every host.
        "force_hosts": None if args.to is None else [scheduler.fleet.host(args.to).name],
    }
    # The document may be the boot's, whose id and hosts were for that call alone.
    if document.operation != args.operation:
        document = attrs.evolve(document, request_id=None, force_hosts=(), ignore_hosts=(), preempt=False)
    return {**dump(document), **{key: value for key, value in given.items() if value is not None}}
