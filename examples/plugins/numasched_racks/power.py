from oslo_config import cfg

from numasched.filters import Filter, Reason
from numasched.fleet import HostState
from numasched.plugins import RequestContext


class PowerBudgetFilter(Filter):
    """Keep a host within the ``power_budget_w`` of its metadata, if it has one."""

    option_group = "racks"
    options = (cfg.FloatOpt("watts_per_vcpu", default=5.0, min=0, help="What a busy vCPU draws."),)

    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        budget_w = host.metadata.get("power_budget_w")
        if budget_w is None:
            return True
        needed_w = request.flavor.vcpus * self.conf.racks.watts_per_vcpu
        left_w = budget_w - host.vcpus_used * self.conf.racks.watts_per_vcpu
        return needed_w <= left_w or Reason("over-power-budget", needed=needed_w, found=left_w)
