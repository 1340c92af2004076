"""The ``numasched host`` command."""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from typing import Any

from numasched.cli import _options as options
from numasched.cli._output import DONE, print_result
from numasched.errors import InvalidFleet, InvalidInput, did_you_mean, printable, refuse_repeats, some_of
from numasched.formats._internal import counted, fields, load_document
from numasched.stores import Store
from numasched.stores._internal import backend_of

_ACTIONS = {"disable": Store.disable_host, "enable": Store.enable_host, "remove": Store.remove_host}
_DEVICE_ACTIONS = {"disable": Store.disable_device, "enable": Store.enable_device}
_REPORT_OPTIONS = ("hardware", "up", "down", "metric", "stat")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        choices=[*_ACTIONS, "label", "report"],
        help="disable: place no more guests there; enable: undo that; remove: take an empty host away; "
        "label: set or remove labels; report: record that the host is alive, and what it says of itself",
    )
    parser.add_argument("host", metavar="HOST", nargs="*", help="the names of the hosts")
    parser.add_argument(
        "--aggregate", metavar="NAME", action="append", help="also every host of this aggregate"
    )
    parser.add_argument("--device", metavar="ADDRESS", help="disable or enable this device, and not its host")
    label = parser.add_argument_group("options of label, which leaves the other labels as they are")
    text = "such as rack=r1; repeat it to give more"
    label.add_argument("--set", metavar="KEY=VALUE", action="append", type=_pair, help=text)
    label.add_argument("--unset", metavar="KEY", action="append", help="remove this label")
    report = parser.add_argument_group("options of report, each of which replaces its part whole")
    options.add_input_file(
        report, "--hardware", "a host document, or a fleet document that has the hosts, as import writes it"
    )
    state = report.add_mutually_exclusive_group()
    state.add_argument("--up", action="store_true", help="the host is up")
    state.add_argument("--down", action="store_true", help="the host is down")
    for name, example in (("--metric", "inlet.celsius=24"), ("--stat", "io_workload=1")):
        text = f"such as {example}; repeat it to give more"
        report.add_argument(name, metavar="KEY=VALUE", action="append", type=_pair, help=text)
    options.add_store(parser)
    options.add_config(parser)
    options.add_format(parser)


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key, value


def run(args: argparse.Namespace) -> int:
    _check_options(args)
    store = options.store_of(args)
    names = _host_names(args, store)
    if args.action == "report":
        return _report(args, store, names)
    if args.action == "label":
        return _label(args, store, names)
    if len(names) > 1:  # a mistyped name or a host that cannot be removed must stop it before any change
        hosts = {name: store.host(name) for name in names}
        if args.action == "remove":
            names.sort(key=lambda name: not hosts[name].allocations)
        elif args.device:
            names.sort(key=lambda name: any(device.address == args.device for device in hosts[name].devices))
    results = [_change(args, store, name) for name in names]
    single = len(args.host) == 1 and not args.aggregate
    print_result(args, results[0] if single else results, lambda: "\n".join(map(_sentence, results)))
    return DONE


def _check_options(args: argparse.Namespace) -> None:
    if not (args.host or args.aggregate):
        raise InvalidInput("is required, unless --aggregate is given", key="HOST")
    if args.device is not None and args.action not in _DEVICE_ACTIONS:
        raise InvalidInput("is only for host disable and host enable", key="--device")
    for option in _REPORT_OPTIONS:
        if getattr(args, option) and args.action != "report":
            raise InvalidInput("is only for host report", key=f"--{option}")
    if (args.action == "label") != bool(args.set or args.unset):
        problem = "is required" if args.action == "label" else "is only for host label"
        raise InvalidInput(problem, key="--set or --unset")


def _host_names(args: argparse.Namespace, store: Store) -> list[str]:
    names = list(args.host)
    if args.aggregate:
        members = {aggregate.name: aggregate.hosts for aggregate in backend_of(store).catalogue()[0]}
        for name in args.aggregate:
            if not members.get(name):
                problem = "has no hosts" if name in members else "no aggregate has this name"
                hint = None if name in members else did_you_mean(name, members)
                raise InvalidFleet(problem, key="--aggregate", value=name, hint=hint)
            names += members[name]
    return list(dict.fromkeys(names))


def _change(args: argparse.Namespace, store: Store, name: str) -> dict[str, Any]:
    result = {"host": name, "state": f"{args.action}d"}
    if args.device is None:
        _ACTIONS[args.action](store, name)
        return result
    return {
        **result,
        "device": args.device,
        "holders": _DEVICE_ACTIONS[args.action](store, name, args.device),
    }


def _sentence(result: Mapping[str, Any]) -> str:
    subject = f"Device {result['device']} of host" if "device" in result else "Host"
    holders = f" It is held by {some_of(result['holders'])}." if result.get("holders") else ""
    return printable(f"{subject} {result['host']} is {result['state']}.{holders}")


def _label(args: argparse.Namespace, store: Store, names: list[str]) -> int:
    changes = [*(args.set or ()), *[(key, None) for key in args.unset or ()]]
    refuse_repeats([key for key, _ in changes], "this label is given twice", "--set or --unset")
    affected = store.set_labels(names, dict(changes))
    text = f"Set the labels of {printable(names[0]) if len(names) == 1 else counted(len(names), 'host')}."
    if affected:
        text += f" These instances now break their groups' scopes: {printable(some_of(affected))}."
    print_result(args, {"hosts": names, "affected": affected}, lambda: text)
    return DONE


def _report(args: argparse.Namespace, store: Store, names: list[str]) -> int:
    status = {
        "up": args.up if args.up or args.down else None,
        "metrics": args.metric and dict(args.metric),
        "stats": args.stat and dict(args.stat),
    }
    hardware = {}
    if args.hardware is not None:
        hardware = load_document(args.hardware, lambda data: _by_host(data, names), InvalidFleet, large=True)
    try:
        affected = store.report_many({name: {**status, "hardware": hardware.get(name)} for name in names})
    except InvalidFleet as error:
        raise error.in_file(args.hardware if (error.key or "").startswith("hosts[") else None) from None
    text = (
        f"Recorded the report of {printable(names[0]) if len(names) == 1 else counted(len(names), 'host')}."
    )
    if affected:
        text += f" These instances' claims no longer hold: {printable(some_of(affected))}."
    print_result(args, {"hosts": names, "affected": affected}, lambda: text)
    return DONE


def _by_host(data: Any, names: list[str]) -> dict[str, Any]:
    """Return each named host's document, from a fleet document or from one that stands for them all."""
    if "hosts" not in fields.entries_of(data):
        return dict.fromkeys(names, data)
    listed = fields.argument("hosts", data["hosts"], fields.list_of(fields.entries_of))
    refuse_repeats((str(document.get("name")) for document in listed), "two hosts have this name", "hosts")
    documents = {str(document.get("name")): document for document in listed}
    for name in names:
        if name not in documents:
            raise InvalidInput(
                "has no such host", key="hosts", value=name, hint=did_you_mean(name, documents)
            )
    return {name: documents[name] for name in names}
