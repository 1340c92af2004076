"""For a few hosts: trying every way to divide them into waves."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from numasched.hardware._internal import Budget, BudgetSpent
from numasched.planning._plan import no_progress
from numasched.planning._waves.emptying import HostProgress, PlannedWave, WaveDrainer
from numasched.planning._waves.limits import WaveLimits
from numasched.scheduler._internal import DryRun

MAX_HOSTS = 10
_GUESTS_TRIED = 3_000
_STEPS_FOR_A_WAVE = 200


def fewer_waves(
    drainer: WaveDrainer, names: Sequence[str], limits: WaveLimits, known: int
) -> list[PlannedWave] | None:
    """Return the shortest plan found for all the hosts, if it has fewer waves than ``known``."""
    budget, best = Budget(_GUESTS_TRIED), None

    def search(run: DryRun, waiting: Sequence[str], waves: int) -> list[PlannedWave] | None:
        if not waiting:
            return []
        for size in range(len(waiting), 0, -1):
            for hosts in itertools.combinations(waiting, size):
                rest = [name for name in waiting if name not in hosts]
                if limits.fewest_waves(hosts) > 1 or limits.fewest_waves(rest) >= waves:
                    continue
                budget.spend(1 + sum([len(run.txn.host(name).allocations) for name in hosts]))
                for name in names:
                    drainer.set_progress(name, HostProgress.WAITING if name in waiting else HostProgress.DONE)
                evacuation = drainer.evacuation(run, hosts)
                moves = evacuation.plan(_STEPS_FOR_A_WAVE, no_progress)
                if evacuation.is_complete:
                    drainer.return_to_service(evacuation.after, hosts)
                    if (later := search(evacuation.after, rest, waves - 1)) is not None:
                        return [PlannedWave(list(hosts), moves), *later]
        return None

    try:
        while known > limits.fewest_waves(names) and (found := search(drainer.run, names, known - 1)):
            best, known = found, len(found)
    except BudgetSpent:
        pass
    return best
