"""The public handle on a Placement service."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from numasched.conf import load_config
from numasched.conf._internal import ConfigSource
from numasched.errors import InvalidConfig
from numasched.openstack._placement.api import FLAT, TREE, PlacementApi
from numasched.openstack._placement.client import PlacementClient, PlacementRejected
from numasched.openstack._placement.connect import adapter_for, configured_adapter
from numasched.openstack._placement.drift import Drift
from numasched.openstack._placement.export import TreeWriter, exported_trees
from numasched.openstack._placement.names import ROOT_SUFFIX
from numasched.openstack._placement.providers import Provider
from numasched.openstack._placement.queries import CandidateQuery, without_unknown_names

if TYPE_CHECKING:
    from keystoneauth1.adapter import Adapter
    from keystoneauth1.session import Session

Progress = Callable[[int, int], None]


class Placement:
    """A Placement service, reached by its URL and a ``token``, or through a keystoneauth session or adapter.

    The ``owner`` identifies one store's providers and consumers. Those of other owners are never changed.
    It needs the ``placement`` extra. Every call raises `StoreUnavailable` if the service cannot be reached,
    and `StoreError` if it refuses the credentials.

    The timeout covers discovery and logging in at Keystone. keystoneauth's retry options apply to both
    services, and each retry adds one timeout. The answers 408, 429 and 5xx count as an outage. As in Nova,
    the version options are ignored. Your session is not changed, and no error, log line or ``repr`` shows a
    token or a password.
    """

    def __init__(
        self, connection: str | Session | Adapter, token: str | None = None, *, owner: str = "numasched"
    ) -> None:
        if not (isinstance(owner, str) and 0 < len(owner) <= 255 and owner.isprintable()):
            raise InvalidConfig("must be a name of 1 to 255 characters", key="owner", value=owner)
        self._api = PlacementApi(PlacementClient(adapter_for(connection, token)), owner)

    @classmethod
    def from_config(cls, conf: ConfigSource) -> Placement:
        """The service that ``[placement]`` names, as in Nova, for ``[numasched] placement_owner``."""
        conf = load_config(conf)
        return cls(configured_adapter(conf), owner=conf.numasched.placement_owner)

    def export(self, trees: Iterable[Provider], *, progress: Progress | None = None) -> tuple[Drift, ...]:
        """Write what `provider_trees` gives, in place of the owner's earlier export.

        Only what differs is written, so an export that was cut short can be repeated. Returns what could
        not be written. ``progress(done, total)`` is called for each tree.
        """
        roots = {root.name: root for root in trees}
        earlier = exported_trees(self._api)
        names = [*sorted(earlier.keys() - roots.keys()), *roots]
        drifts = []
        for done, name in enumerate(names, 1):
            drifts += TreeWriter(self._api, name, roots.get(name), earlier.get(name, [])).write()
            if progress:
                progress(done, len(names))
        return tuple(drifts)

    def candidate_hosts(self, queries: Iterable[CandidateQuery]) -> list[str]:
        """The sorted names of the owner's hosts that are candidates in any of the `candidate_queries`.

        A name of over 160 characters comes back shortened, as its provider has it.
        """
        hosts = set()
        for query in queries:
            roots = self._candidate_roots(query)
            for provider in self._api.providers(FLAT if query.flat else TREE) if roots else ():
                if provider["uuid"] in roots:
                    hosts.add(provider["name"] if query.flat else provider["name"].removesuffix(ROOT_SUFFIX))
        return sorted(hosts)

    def _candidate_roots(self, query: CandidateQuery) -> set[str]:
        api = self._api
        try:
            answer = api.client.call("GET", str(query))
        except PlacementRejected as error:
            if error.status != 400:
                raise
            known = without_unknown_names(query, api.traits(), api.resource_classes())
            if known is None:
                return set()
            answer = api.client.call("GET", str(known))
        return {summary["root_provider_uuid"] for summary in answer["provider_summaries"].values()}

    def __repr__(self) -> str:
        return f"<{self._api.client.label}>"


def api_of(placement: Placement) -> PlacementApi:
    return placement._api
