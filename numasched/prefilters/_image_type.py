from __future__ import annotations

from numasched.plugins import RequestContext
from numasched.prefilters._base import Prefilter
from numasched.specs._internal import standard_traits


class ImageTypeSupport(Prefilter):
    """Ask for the trait of the image's ``disk_format``, such as ``COMPUTE_IMAGE_TYPE_QCOW2``.

    ``[scheduler] query_placement_for_image_type_support`` turns it on.
    """

    cacheable = _ignores_ids = True

    def is_enabled(self) -> bool:
        return bool(self.conf.scheduler.query_placement_for_image_type_support)

    def rewrite(self, request: RequestContext) -> RequestContext:
        if request.boot_from_volume:  # the host then never reads the image
            return request
        trait = f"COMPUTE_IMAGE_TYPE_{(request.image.disk_format or '').upper()}"
        return request.with_traits([trait]) if trait in standard_traits() else request
