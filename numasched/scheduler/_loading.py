"""Loading plugins from the names in a configuration, and from the caller's classes and objects."""

from __future__ import annotations

import copy
import pkgutil
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, NoReturn, TypeVar

from stevedore.named import NamedExtensionManager

from numasched.conf import Config
from numasched.errors import InvalidConfig, did_you_mean, warn
from numasched.plugins import Plugin

P = TypeVar("P", bound=Plugin)

_NOVA = "nova.scheduler."
_ALL_WEIGHERS = ("nova.scheduler.weights.all_weighers", "all_weighers")
# It keeps moves within one of Nova's database cells, which a fleet does not have.
_WITHOUT_EFFECT = "CrossCellWeigher"

_ALWAYS_CHECKED = "capacity is always checked, by each host's own ratios"
_RETIRED = {
    "AvailabilityZoneFilter": "the zone is always checked",
    "RetryFilter": "a claim cannot fail late; use ignore_hosts to avoid a host",
    "TrustedFilter": "require a trait instead",
    "TypeAffinityFilter": "use AggregateTypeAffinityFilter instead",
    **{
        f"{form}{resource}Filter": _ALWAYS_CHECKED
        for form in ("", "Aggregate", "Exact")
        for resource in ("Core", "Ram", "Disk")
    },
}


def _entry_points(group: str, names: Sequence[str], on_failure: Any = None) -> NamedExtensionManager[Any]:
    return NamedExtensionManager(group, names, on_load_failure_callback=on_failure)


class Loader(Generic[P]):
    """Loads the plugins of one ``kind``: filter, weigher or prefilter. ``option`` is what lists them."""

    def __init__(self, base: type[Any], kind: str, option: str, conf: Config) -> None:
        self._base = base
        self._kind = kind
        self._option = option
        self._conf = conf
        self._group = f"numasched.{kind}s"
        self._known = {
            point.name: point.value for point in _entry_points(self._group, []).list_entry_points()
        }

    def load(self, names: Iterable[str], given: Iterable[object] = ()) -> list[P]:
        """Make the plugins. A class that is named twice runs once, but each given object runs."""
        found = [target for name in names for target in self._named(name, self._option)]
        for item in [given] if isinstance(given, str | type | Plugin) else given:
            found += self._named(item, f"{self._kind}s") if isinstance(item, str) else [item]
        return [self._instance(target) for target in {id(target): target for target in found}.values()]

    def _named(self, name: str, key: str) -> list[object]:
        if self._kind == "weigher" and name in _ALL_WEIGHERS:
            ours = sorted(name for name, value in self._known.items() if value.startswith("numasched."))
            return [self._entry_point(name, key) for name in ours]
        short = name.rpartition(".")[2] if name.startswith(_NOVA) else name
        if short in self._known:
            return [self._entry_point(short, key)]
        if not name or (self._kind, short) == ("weigher", _WITHOUT_EFFECT):
            return []
        if "." in short or ":" in short:
            return self._imported(name, key)
        if self._kind == "filter":
            for target in self._available(short):
                if getattr(target, "__name__", None) == short:
                    return [target]
            if short in _RETIRED:
                warn(f"{key}: Nova has retired {short}, and it does nothing here: {_RETIRED[short]}")
                return []
        known = f"the known ones are {', '.join(sorted(self._known))}"
        hint = " ".join(filter(None, [did_you_mean(short, self._known), known]))
        self._refuse(
            f"no {self._kind} has this name", key, name, hint if self._known else "install numasched"
        )

    def _available(self, wanted: str) -> Iterator[object]:
        """Import only the ``available_filters`` that could be the wanted one. Others may be absent."""
        for path in self._conf.filter_scheduler.available_filters:
            last = path.replace(":", ".").rpartition(".")[2]
            if last == wanted or (last.islower() and not path.startswith(_NOVA)):
                yield from self._imported(path, "[filter_scheduler] available_filters")

    def _entry_point(self, name: str, key: str) -> object:
        def failed(manager: object, point: object, error: BaseException) -> None:
            self._refuse(f"this {self._kind} failed to load: {_in_words(error)}", key, name, cause=error)

        targets = {extension.plugin: extension for extension in _entry_points(self._group, [name], failed)}
        if len(targets) > 1:
            paths = " and ".join(extension.entry_point.value for extension in targets.values())
            self._refuse(f"two packages give this name, to {paths}", key, name, "use a dotted path")
        return next(iter(targets))

    def _imported(self, path: str, key: str) -> list[object]:
        """Import a class, or a function that returns classes."""
        try:
            target = pkgutil.resolve_name(path)
            return list(target()) if callable(target) and not isinstance(target, type) else [target]
        except Exception as error:
            self._refuse(f"this {self._kind} failed to load: {_in_words(error)}", key, path, cause=error)

    def _instance(self, target: Any) -> P:
        name = getattr(target, "__name__", type(target).__name__)
        try:
            made = target() if isinstance(target, type) else _unshared(target)
            plugin: P = made if isinstance(made, Plugin) else self._adapted(made)  # type: ignore[assignment]
        except Exception as error:
            raise InvalidConfig(f"the {self._kind} {name} cannot be made: {_in_words(error)}") from error
        if not isinstance(plugin, self._base):
            hint = f"derive it from {self._group}.{self._base.__name__}"
            raise InvalidConfig(f"{name} is not a {self._kind}", hint=hint)
        return plugin

    def _adapted(self, foreign: object) -> object:
        adapters = _entry_points("numasched._adapters", []).list_entry_points()
        return next(filter(None, (point.load()(foreign, self._kind) for point in adapters)), None)

    def _refuse(
        self, problem: str, key: str, name: str, hint: str | None = None, cause: BaseException | None = None
    ) -> NoReturn:
        file = ", ".join(self._conf.files) if key.startswith("[") else None
        raise InvalidConfig(problem, key=key, value=name, hint=hint, file=file or None) from cause


def _unshared(plugin: object) -> object:
    """Copy a plugin that another scheduler uses, since configuring it would change that one's answers."""
    if not isinstance(plugin, Plugin):
        return plugin
    own = copy.copy(plugin) if plugin._in_use else plugin
    object.__setattr__(own, "_in_use", True)
    return own


def _in_words(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
