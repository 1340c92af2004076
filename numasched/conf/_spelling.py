"""Telling the user of options that nothing reads.

These are warnings, since a plugin may yet declare any name. What looks like a slip is told at once;
the rest waits until the plugins have declared theirs.
"""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterator, Sequence

from numasched.conf._convert import swallowed_options
from numasched.conf._layer import Key, Layer, label
from numasched.errors import did_you_mean

_STRICT_GROUPS = ("filter_scheduler", "numasched")
# The groups of a file in which one of our options is more likely astray than someone else's.
_NEARBY_GROUPS = (*_STRICT_GROUPS, "DEFAULT", "default", "scheduler", "compute", "pci")
_ONLY_FOR_NOVA = {
    ("scheduler", "discover_hosts_in_cells_interval"),
    ("scheduler", "max_placement_results"),
    ("scheduler", "workers"),
    ("pci", "report_in_placement"),
}
_KEYSTONEAUTH_GROUP = "placement"  # its options depend on the auth plugin, and are read by that
_SLIP = 0.9
_MOST_PER_LAYER = 200
_MULTIPLIER = "_weight_multiplier"


def slips(layers: Sequence[Layer], built_in: Collection[Key]) -> Iterator[str]:
    """Messages for options that are nearly a built-in one, in the wrong group, or lost to indentation."""
    names = {name for _, name in built_in}
    for layer in layers:
        for key in _unknown(layer, built_in, _NEARBY_GROUPS):
            if hint := _slip(key, layer, built_in):
                yield _message(layer, key, hint)
        for key, values in layer.values.items():
            texts = [value for value in values if isinstance(value, str) and "\n" in value]
            for name in sorted(
                names.intersection(name for text in texts for name in swallowed_options(text))
            ):
                yield _message(layer, (key[0], name), f"it is indented, so it continues {key[1][:80]}")


def unread(layers: Sequence[Layer], built_in: Collection[Key], declared: Collection[Key]) -> Iterator[str]:
    """Messages for the undeclared options that `slips` did not tell."""
    of_plugins = {group for group, _ in declared} - {group for group, _ in built_in}
    for layer in layers:
        for key in _unknown(layer, declared, {*_STRICT_GROUPS, *of_plugins}):
            if _slip(key, layer, built_in):
                continue
            hint = did_you_mean(key[1], [name for group, name in declared if group == key[0]])
            likely_a_slip = hint and (key[0] in of_plugins or key[1].endswith(_MULTIPLIER))
            if layer.from_mapping or key[0] == "numasched" or likely_a_slip:
                yield _message(layer, key, hint or "no plugin declares it")


def _unknown(layer: Layer, known: Collection[Key], groups: Collection[str]) -> list[Key]:
    keys = [
        key
        for key in layer.values
        if key[0] in groups or (layer.from_mapping and key[0] != _KEYSTONEAUTH_GROUP)
    ]
    return [key for key in keys if key not in known and key not in _ONLY_FOR_NOVA][:_MOST_PER_LAYER]


def _slip(key: Key, layer: Layer, built_in: Collection[Key]) -> str | None:
    group, name = key
    # Plain words such as "host" and "required" are options of many groups.
    if "_" in name and name != "weight_multiplier" and (homes := [g for g, n in built_in if n == name]):
        return f"it belongs under [{homes[0]}]"
    if not layer.from_mapping and group not in _STRICT_GROUPS:
        return None
    if name.endswith(_MULTIPLIER):  # gpu_weight_multiplier is a plugin's, not a slip for cpu_
        return None
    siblings = [n for g, n in built_in if g == group]
    close = difflib.get_close_matches(name[:120].lower().replace("-", "_"), siblings, n=1, cutoff=_SLIP)
    return f"did you mean {close[0]}?" if close else None


def _message(layer: Layer, key: Key, hint: str) -> str:
    place = f"{layer.file}: " if layer.file else ""
    return f"{place}{label(key)[:200]} is not read; {hint}"
