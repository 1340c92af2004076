from __future__ import annotations

from numasched.model import Aggregate, NumaPolicy, ThreadPolicy
from numasched.model._internal import HYPERTHREADING
from numasched.plugins import RequestContext
from numasched.prefilters._base import Prefilter
from numasched.prefilters._image_metadata import TRAIT_STEMS
from numasched.specs._internal import image_properties, pci_policy, read_placement_keys

# Nova adds these in request filters of their own, where its isolation does not see them.
_ONLY_BY_NAME = (
    *TRAIT_STEMS.values(),
    "COMPUTE_EPHEMERAL_ENCRYPTION",
    "COMPUTE_IMAGE_TYPE",
    "COMPUTE_NET_VIRTIO_PACKED",
    "COMPUTE_REMOTE_MANAGED_PORTS",
    "COMPUTE_SECURITY_TPM_SECRET_SECURITY",
    "COMPUTE_SOUND_MODEL",
)


class IsolatedAggregates(Prefilter):
    """Keep an aggregate with ``trait:NAME=required`` keys for requests that require all those traits.

    ``[scheduler] enable_isolated_aggregate_filtering`` turns it on.
    """

    cacheable = True

    def is_enabled(self) -> bool:
        return bool(self.conf.scheduler.enable_isolated_aggregate_filtering)

    def rewrite(self, request: RequestContext) -> RequestContext:
        asked = _required_traits(request)
        closed = [aggregate.name for aggregate in request.aggregates if not _entry_traits(aggregate) <= asked]
        return request.outside_aggregates(closed) if closed else request


def _required_traits(request: RequestContext) -> set[str]:
    """With the two that Nova asks for where our fit reads the hardware itself."""
    traits = {trait for trait in request.guest.required_traits if not trait.startswith(_ONLY_BY_NAME)}
    traits.update(read_placement_keys(request.flavor.extra_specs, request.image.properties).required)
    if request.guest.thread_policy is ThreadPolicy.REQUIRE:
        traits.add(HYPERTHREADING)
    if pci_policy(request.flavor.extra_specs, image_properties(request.image)) is NumaPolicy.SOCKET:
        traits.add("COMPUTE_SOCKET_PCI_NUMA_AFFINITY")
    return traits


def _entry_traits(aggregate: Aggregate) -> set[str]:
    return {
        key.removeprefix("trait:")
        for key, value in aggregate.metadata.items()
        if key.startswith("trait:") and value == "required"
    }
