"""Making room for a request by choosing guests of a lower priority to end.

Start reading at `preempting.preempt`.
"""

from typing import TYPE_CHECKING

from numasched._lazy import on_first_use

__all__ = ["preempt", "preempt_all", "preempt_on"]

# It loads with the first request that has to preempt.
if TYPE_CHECKING:
    from numasched.scheduler._preemption.preempting import preempt, preempt_all, preempt_on
else:
    __getattr__, __dir__ = on_first_use(__name__, {"preempting": __all__})
