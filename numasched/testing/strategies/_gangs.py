"""The strategy for gangs: unlike requests that are placed together."""

from __future__ import annotations

import attrs
from hypothesis import strategies as st

from numasched.model import Flavor, Request, ServerGroup
from numasched.testing.strategies._dice import Dice, check_at_least, rolled


def gangs(
    requests: st.SearchStrategy[Request] | None = None,
    groups: st.SearchStrategy[ServerGroup] | None = None,
    *,
    max_instances: int = 5,
) -> st.SearchStrategy[list[Request]]:
    """Draw lists for `numasched.Scheduler.schedule_all`, with the instances ``gang-0`` and so on.

    The guests are those of ``requests``, or else small enough for `racked_fleets`. Some requests are batches.
    With ``groups``, most members join one group that is drawn from it.
    """
    check_at_least(2, max_instances=max_instances)
    return rolled(frozenset(), _roll_gang, requests, groups, max_instances)


def _roll_gang(
    dice: Dice,
    requests: st.SearchStrategy[Request] | None,
    groups: st.SearchStrategy[ServerGroup] | None,
    max_instances: int,
) -> list[Request]:
    group = None if groups is None else dice.draw(groups)
    names = [f"gang-{number}" for number in range(dice.number(2, max_instances))]
    gang = []
    while names:
        request = Request(Flavor(dice.pick(2, 3, 1, 4), 512)) if requests is None else dice.draw(requests)
        size = dice.pick(1, 1, 2)
        own, names = tuple(names[:size]), names[size:]
        joined = request.server_group if group is None or dice.chance(15) else group
        gang.append(
            attrs.evolve(request, instance=None, instances=own, num_instances=len(own), server_group=joined)
        )
    return gang
