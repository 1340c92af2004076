"""Warn of options that nothing reads.

These are warnings and not errors, because a plugin may declare any name later. Likely typos are reported at
load. Other unknown options are reported after the plugins have declared theirs.
"""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterator, Sequence

from numasched.conf._convert import indented_options
from numasched.conf._layer import Key, Layer, label
from numasched.errors import did_you_mean

_STRICT_GROUPS = ("filter_scheduler", "numasched")
# In these groups, the name of a built-in option from another group is probably a mistake.
_NEARBY_GROUPS = (*_STRICT_GROUPS, "DEFAULT", "default", "scheduler", "compute", "pci")
_ONLY_FOR_NOVA = {
    ("scheduler", "discover_hosts_in_cells_interval"),
    ("scheduler", "max_placement_results"),
    ("scheduler", "workers"),
    ("pci", "report_in_placement"),
}
# Nova once read these under [DEFAULT], and no longer does.
_FORMER_NAMES = {
    "libvirt_cpu_mode": "[libvirt] cpu_mode",
    "libvirt_cpu_model": "[libvirt] cpu_models",
    "libvirt_images_type": "[libvirt] images_type",
    "node_availability_zone": "the metadata availability_zone of an aggregate",
    "scheduler_available_filters": "[filter_scheduler] available_filters",
    "scheduler_default_filters": "[filter_scheduler] enabled_filters",
    "scheduler_host_subset_size": "[filter_scheduler] host_subset_size",
    "scheduler_max_attempts": "[scheduler] max_attempts",
    "scheduler_tracks_instance_changes": "[filter_scheduler] track_instance_changes",
    "scheduler_weight_classes": "[filter_scheduler] weight_classes",
    "sql_connection": "[database] connection",
}
_KEYSTONEAUTH_GROUP = "placement"  # its options depend on the auth plugin, and are read by that
_TYPO_SIMILARITY = 0.9
_MAX_WARNINGS_PER_LAYER = 200
_MULTIPLIER = "_weight_multiplier"


def likely_typos(layers: Sequence[Layer], built_in: Collection[Key]) -> Iterator[str]:
    """Yield a message for each option that is misspelled, in the wrong group or wrongly indented."""
    names = {name for _, name in built_in}
    for layer in layers:
        for key in _unknown(layer, built_in, _NEARBY_GROUPS):
            if hint := _typo_hint(key, layer, built_in):
                yield _message(layer, key, hint)
        for key, values in layer.values.items():
            texts = [value for value in values if isinstance(value, str) and "\n" in value]
            for name in sorted(names.intersection(name for text in texts for name in indented_options(text))):
                yield _message(layer, (key[0], name), f"it is indented, so it continues {key[1][:80]}")


def unread(layers: Sequence[Layer], built_in: Collection[Key], declared: Collection[Key]) -> Iterator[str]:
    """Yield a message for each undeclared option that `likely_typos` did not report."""
    of_plugins = {group for group, _ in declared} - {group for group, _ in built_in}
    for layer in layers:
        for key in _unknown(layer, declared, {*_STRICT_GROUPS, *of_plugins}):
            if _typo_hint(key, layer, built_in):
                continue
            hint = did_you_mean(key[1], [name for group, name in declared if group == key[0]])
            likely_a_typo = hint and (key[0] in of_plugins or key[1].endswith(_MULTIPLIER))
            if layer.from_mapping or key[0] == "numasched" or likely_a_typo:
                yield _message(layer, key, hint or "no plugin declares it")


def _unknown(layer: Layer, known: Collection[Key], groups: Collection[str]) -> list[Key]:
    keys = [
        key
        for key in layer.values
        if key[0] in groups or (layer.from_mapping and key[0] != _KEYSTONEAUTH_GROUP)
    ]
    return [key for key in keys if key not in known and key not in _ONLY_FOR_NOVA][:_MAX_WARNINGS_PER_LAYER]


def _typo_hint(key: Key, layer: Layer, built_in: Collection[Key]) -> str | None:
    group, name = key
    if name in _FORMER_NAMES:
        return f"Nova has replaced it with {_FORMER_NAMES[name]}"
    # Plain words such as "host" and "required" are options of many groups.
    if (
        "_" in name
        and name != "weight_multiplier"
        and (groups := [other_group for other_group, other_name in built_in if other_name == name])
    ):
        return f"it belongs under [{groups[0]}]"
    if not layer.from_mapping and group not in _STRICT_GROUPS:
        return None
    if name.endswith(_MULTIPLIER):  # gpu_weight_multiplier may be a plugin's option, not a typo for cpu_
        return None
    siblings = [other_name for other_group, other_name in built_in if other_group == group]
    close = difflib.get_close_matches(
        name[:120].lower().replace("-", "_"), siblings, n=1, cutoff=_TYPO_SIMILARITY
    )
    return f"did you mean {close[0]}?" if close else None


def _message(layer: Layer, key: Key, hint: str) -> str:
    place = f"{layer.file}: " if layer.file else ""
    return f"{place}{label(key)[:200]} is not read; {hint}"
