from __future__ import annotations

from numasched.model import Aggregate, NumaPolicy, ThreadPolicy
from numasched.model._internal import HYPERTHREADING
from numasched.plugins import RequestContext
from numasched.prefilters._base import Prefilter
from numasched.prefilters._image_metadata import TRAIT_STEMS
from numasched.specs._internal import image_properties, pci_policy, read_resource_keys

# Nova's isolation does not see the traits that its other request filters add. These count only if the
# flavor or the image names them.
_IMPLIED_TRAIT_PREFIXES = (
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

    As in Nova, some implied traits do not count: those of ``ImageTypeSupport`` and ``ImageMetadataTraits``,
    packed rings, sound, disk encryption, a vTPM's secret and remote-managed ports.
    """

    cacheable = True

    def is_enabled(self) -> bool:
        return bool(self.conf.scheduler.enable_isolated_aggregate_filtering)

    def rewrite(self, request: RequestContext) -> RequestContext:
        required = _required_traits(request)
        closed = [
            aggregate.name for aggregate in request.aggregates if not _traits_to_enter(aggregate) <= required
        ]
        return request.outside_aggregates(closed) if closed else request


def _required_traits(request: RequestContext) -> set[str]:
    """The required traits, with the two that Nova asks for and that our fit reads from the hardware."""
    traits = {
        trait for trait in request.guest.required_traits if not trait.startswith(_IMPLIED_TRAIT_PREFIXES)
    }
    traits.update(read_resource_keys(request.flavor.extra_specs, request.image.properties).required)
    if request.guest.thread_policy is ThreadPolicy.REQUIRE:
        traits.add(HYPERTHREADING)
    if pci_policy(request.flavor.extra_specs, image_properties(request.image)) is NumaPolicy.SOCKET:
        traits.add("COMPUTE_SOCKET_PCI_NUMA_AFFINITY")
    return traits


def _traits_to_enter(aggregate: Aggregate) -> set[str]:
    return {
        key.removeprefix("trait:")
        for key, value in aggregate.metadata.items()
        if key.startswith("trait:") and value == "required"
    }
