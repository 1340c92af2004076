from __future__ import annotations

from numasched.plugins import RequestContext
from numasched.plugins._internal import with_guest
from numasched.prefilters._base import Prefilter
from numasched.specs._internal import with_feature_needs


class FeatureTraits(Prefilter):
    """Ask for the traits and resources that features such as a vTPM or memory encryption need."""

    cacheable = _ignores_ids = True

    def rewrite(self, request: RequestContext) -> RequestContext:
        return with_guest(request, with_feature_needs(request.guest, request))
