"""Read Nova's ``provider.yaml``, which adds custom traits and resources to a host and its providers."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs
from oslo_config import cfg

from numasched.conf import Config
from numasched.errors import InvalidFleet, refuse, warn
from numasched.formats._documents import fields
from numasched.formats._documents.providers import whole_inventory
from numasched.formats._documents.sources import load_document
from numasched.formats._importers.compute_conf import options_of
from numasched.formats._importers.facts import ProviderAddition
from numasched.model import Host, NestedProvider, ResourceInventory
from numasched.model._internal import MAX_PROVIDERS

_EVERY_HOST = "$COMPUTE_NODE"
_MARK = re.compile(r"""^[^#\n]*\b(schema_version|identification)["']?[ \t]*:""", re.MULTILINE)
_CUSTOM = re.compile(r"CUSTOM_[A-Z0-9_]+")


def is_provider_config(text: str) -> bool:
    return _MARK.search(text) is not None


def _lenient(keys: Mapping[str, fields.Read[Any]], *required: str) -> fields.Read[dict[str, Any]]:
    """Return a reader that warns of unknown keys. Nova allows them, for later versions of the schema."""
    read: fields.Read[dict[str, Any]] = fields.record(dict, dict(keys), *required)

    def read_known(raw: Any) -> dict[str, Any]:
        entries = fields.entries_of(raw)
        for key in entries:
            if key not in keys:
                warn(f"provider.yaml: {str(key)[:80]} is not read; the keys there are {', '.join(keys)}")
        return read({key: value for key, value in entries.items() if key in keys})

    return read_known


def _custom(raw: Any) -> str:
    name = fields.name(raw)
    if not _CUSTOM.fullmatch(name):
        raise refuse(raw, "must be a custom name, such as CUSTOM_LLC")
    return name


def _version(raw: Any) -> None:
    if not re.fullmatch(r"1\.[0-9]+", str(raw)):
        raise refuse(raw, "only versions 1.x are known")


def _identification(raw: Any) -> str:
    stated: dict[str, str] = fields.record(dict, {"uuid": fields.name, "name": fields.name})(raw)
    if len(stated) != 1:
        raise refuse(raw, "must have either a name or a uuid")
    return next(iter(stated.values()))


_inventories = fields.list_of(fields.table(_custom, whole_inventory), MAX_PROVIDERS)
_provider = _lenient(
    {
        "identification": _identification,
        "inventories": _lenient({"additional": _inventories}),
        "traits": _lenient({"additional": fields.list_of(_custom, 10_000)}),
    },
    "identification",
)
_document = _lenient(
    {
        "meta": _lenient({"schema_version": _version}, "schema_version"),
        "providers": fields.list_of(_provider, 100_000),
    },
    "meta",
)


def read_additions(document: Any, file: str) -> list[ProviderAddition]:
    return [
        ProviderAddition(
            file=file,
            provider=entry["identification"],
            resources={
                name: inventory
                for inventories in entry.get("inventories", {}).get("additional", ())
                for name, inventory in inventories.items()
            },
            traits=frozenset(entry.get("traits", {}).get("additional", ())),
        )
        for entry in _document(document).get("providers", ())
    ]


def configured_additions(conf: Config) -> list[ProviderAddition]:
    """Read the files under ``provider_config_location``, if the option is set."""
    folder = options_of(conf, "compute", cfg.StrOpt("provider_config_location")).provider_config_location
    if not folder:
        return []
    files = sorted(glob.glob(os.path.join(glob.escape(folder), "*.yaml")))
    if not files:
        warn(f"[compute] provider_config_location: {folder} has no YAML file here; add the host's files")
    return [
        addition
        for file in files
        for addition in load_document(file, lambda raw, file=file: read_additions(raw, file), InvalidFleet)  # type: ignore[misc]
    ]


def with_additions(host: Host, additions: Sequence[ProviderAddition]) -> Host:
    """Apply the entries that name the host or its providers. One with its name replaces ``$COMPUTE_NODE``."""
    by_provider: dict[str, ProviderAddition] = {}
    for addition in additions:
        provider = _provider_named(addition.provider, host)
        if provider and by_provider.setdefault(provider, addition) is not addition:
            problem = f"is already described in {by_provider[provider].file}"
            raise InvalidFleet(problem, key="identification", value=addition.provider, file=addition.file)
    providers = [
        _extended(provider, by_provider[provider.name]) if provider.name in by_provider else provider
        for provider in host.providers
    ]
    own = by_provider.get(host.name) or by_provider.get(_EVERY_HOST)
    if own is None:
        return attrs.evolve(host, providers=tuple(providers))
    _refuse_known_classes(own, host.resources)
    # A host's own resources are plain totals, so those with units or a ratio need a provider.
    plain = {name: inventory.capacity for name, inventory in own.resources.items() if _is_plain(inventory)}
    if others := {name: inventory for name, inventory in own.resources.items() if name not in plain}:
        providers.append(NestedProvider(f"{host.name}_additional", others, own.traits))
    return attrs.evolve(
        host,
        providers=tuple(providers),
        resources={**host.resources, **plain},
        traits=host.traits | own.traits,
    )


def warn_of_unused_additions(hosts: Sequence[Host], additions: Sequence[Sequence[ProviderAddition]]) -> None:
    used: dict[tuple[str, str], bool] = {}
    for host, own in zip(hosts, additions, strict=True):
        for addition in own:
            key = (addition.file, addition.provider)
            used[key] = used.get(key) or _provider_named(addition.provider, host) is not None
    for (file, provider), is_used in used.items():
        if not is_used:
            warn(f"{file}: no host or provider is named {provider}; a UUID is not known here, so use a name")


def _provider_named(name: str, host: Host) -> str | None:
    """Return the host's own name for a provider. Nova's names may have the host's domain, or lack it."""
    if name == _EVERY_HOST:
        return name
    for own in (host.name, *(provider.name for provider in host.providers)):
        suffix = own.removeprefix(host.name)
        if name.endswith(suffix):
            short, full = sorted((name.removesuffix(suffix), host.name), key=len)
            if full == short or (full.startswith(f"{short}.") and "_" not in full[len(short) :]):
                return own
    return None


def _extended(provider: NestedProvider, addition: ProviderAddition) -> NestedProvider:
    _refuse_known_classes(addition, provider.resources)
    return attrs.evolve(
        provider,
        resources={**provider.resources, **addition.resources},
        traits=provider.traits | addition.traits,
    )


def _refuse_known_classes(addition: ProviderAddition, known: Iterable[str]) -> None:
    for name in known:
        if name in addition.resources:
            problem = "the provider already has this class, from its nova.conf"
            raise InvalidFleet(problem, key=addition.provider, value=name, file=addition.file)


def _is_plain(inventory: ResourceInventory) -> bool:
    terms = (inventory.allocation_ratio, inventory.min_unit, inventory.step_size)
    return terms == (1, 1, 1) and inventory.max_unit >= inventory.capacity
