"""What other packages of numasched may import from this one. None of it is public."""

from numasched.plugins._context import (
    Constraints,
    Environment,
    affinity_hosts,
    attach_guest,
    companions_of,
    constrained,
    constraints_of,
    copy_context,
    environment_of,
    fit_of,
    new_context,
    next_in_batch,
    request_fields,
    source_of,
    uses_shared_providers,
    with_guest,
)
from numasched.plugins._settings import AggregateOverride, factors
