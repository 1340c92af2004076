from __future__ import annotations

from numasched.plugins import RequestContext
from numasched.plugins._internal import with_guest
from numasched.prefilters._base import Prefilter
from numasched.specs._internal import translate_pinning


class CpuPolicyToPcpu(Prefilter):
    """Ask for PCPU where ``hw:cpu_policy`` pins CPUs.

    A ``dedicated`` guest may still take VCPU on a legacy host, until
    ``[workarounds] disable_fallback_pcpu_query`` is set.
    """

    cacheable = _ignores_ids = True

    def rewrite(self, request: RequestContext) -> RequestContext:
        return with_guest(request, translate_pinning(request.guest, self.conf))
