"""Extra validation for options whose oslo.config type does not cover every rule.

Each check takes a typed value and returns the value to keep, or raises `ValueError` with the cause.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from numasched.conf._aliases import load_json, parse_entry
from numasched.conf._layer import Key
from numasched.conf._options import MOVE_RULES
from numasched.errors import did_you_mean
from numasched.model import CpuSet


def _cpu_set(text: str) -> str:
    CpuSet.parse(text)
    return text


def _ratio(ratio: float) -> float | None:
    return ratio or None  # older releases of Nova wrote 0.0 for "not set"


def _initial_ratio(ratio: float) -> float:
    if not ratio:
        raise ValueError("must be above zero, or no guest could be placed")
    return ratio


def _reserved_pages(entry: Mapping[str, str]) -> Mapping[str, str]:
    patterns = {"node": "[0-9]{1,5}", "size": "[0-9]{1,10}([KMGT]i?B)?", "count": "[0-9]{1,10}"}
    if entry.keys() != patterns.keys() or not all(re.fullmatch(patterns[k], entry[k]) for k in entry):
        raise ValueError("must give a cell, a page size and a count, such as node:0,size:2MB,count:64")
    return entry


def _factors(items: tuple[str, ...]) -> tuple[str, ...]:
    for item in items:
        name, _, factor = item.partition("=")
        try:
            valid = bool(name) and math.isfinite(float(factor))
        except ValueError:
            valid = False
        if not valid:
            raise ValueError("must be name=number pairs with commas between them")
    return items


def _alias(text: str) -> str:
    parse_entry(text)
    return text


def _device_spec(text: str) -> str:
    spec = load_json(text)
    if not all(isinstance(entry, dict) for entry in (spec if isinstance(spec, list) else [spec])):
        raise ValueError("must be a JSON object or a list of them")
    return text


def _move_rules(codes: tuple[str, ...]) -> tuple[str, ...]:
    for code in codes:
        if code not in MOVE_RULES:
            hint = did_you_mean(code, MOVE_RULES) or f"the codes are {', '.join(MOVE_RULES)}"
            raise ValueError(f"no rule for moves has the code {code[:40]!r}; {hint}")
    return codes


CHECKS: dict[Key, Callable[[Any], Any]] = {
    ("DEFAULT", "cpu_allocation_ratio"): _ratio,
    ("DEFAULT", "ram_allocation_ratio"): _ratio,
    ("DEFAULT", "disk_allocation_ratio"): _ratio,
    ("DEFAULT", "initial_cpu_allocation_ratio"): _initial_ratio,
    ("DEFAULT", "initial_ram_allocation_ratio"): _initial_ratio,
    ("DEFAULT", "initial_disk_allocation_ratio"): _initial_ratio,
    ("DEFAULT", "reserved_huge_pages"): _reserved_pages,
    ("DEFAULT", "vcpu_pin_set"): _cpu_set,
    ("compute", "cpu_dedicated_set"): _cpu_set,
    ("compute", "cpu_shared_set"): _cpu_set,
    ("filter_scheduler", "image_props_weight_setting"): _factors,
    ("metrics", "weight_setting"): _factors,
    ("numasched", "disabled_move_rules"): _move_rules,
    ("pci", "alias"): _alias,
    ("pci", "device_spec"): _device_spec,
}
