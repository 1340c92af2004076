from __future__ import annotations

from numasched.plugins import RequestContext
from numasched.prefilters._base import Prefilter
from numasched.specs._internal import image_properties, standard_traits

TRAIT_STEMS = {
    "hw_architecture": "HW_ARCH",
    "hw_cdrom_bus": "COMPUTE_STORAGE_BUS",
    "hw_disk_bus": "COMPUTE_STORAGE_BUS",
    "hw_emulation_architecture": "COMPUTE_ARCH",
    "hw_video_model": "COMPUTE_GRAPHICS_MODEL",
    "hw_vif_model": "COMPUTE_NET_VIF_MODEL",
    "hw_viommu_model": "COMPUTE_VIOMMU",
}


class ImageMetadataTraits(Prefilter):
    """Ask for the traits of the image's architecture, buses and device models.

    ``[scheduler] image_metadata_prefilter`` turns it on. As in Nova, if any of those properties has no
    standard trait, it asks for none.
    """

    cacheable = _ignores_ids = True

    def is_enabled(self) -> bool:
        return bool(self.conf.scheduler.image_metadata_prefilter)

    def rewrite(self, request: RequestContext) -> RequestContext:
        traits = [
            f"{TRAIT_STEMS[name]}_{value.upper().replace('-', '_')}"
            for name, value in image_properties(request.image).items()
            if name in TRAIT_STEMS
        ]
        # No host can report a trait that os-traits lacks, so Nova does not ask for one.
        return request.with_traits(traits) if traits and standard_traits().issuperset(traits) else request
