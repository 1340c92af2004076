"""Plans to drain a host or to make room, carried out while the cloud goes on changing."""

from numasched import Request
from numasched.planning import apply_plan, drain, make_room
from numasched.planning._group_moves import in_commits
from tests.system import oracle
from tests.system.operations import UNHEARD, draw_call, draw_host, draw_rival, expect, scenario
from tests.system.operations.endings import End
from tests.system.operations.gangs import Gang, Member, Several
from tests.system.operations.placing import RELOCATIONS, ScheduleOn, draw_description


class PlannedMove(ScheduleOn):
    topic = "planned move"


class Crash(BaseException):
    """The process that applies a plan dies during a migration."""


@scenario(weight=2)
def drain_a_host(cloud, dice, trouble):
    if not cloud.model.hosts:
        return
    name, kind = draw_host(cloud, dice), dice.choice(RELOCATIONS)
    found = drain(cloud.pick_scheduler(dice), name, operation=kind)
    cloud.note(f"drain {name}: {found}")
    if _carry_out(cloud, dice, found.plan, trouble):
        left = {instance for instance, guest in cloud.model.guests.items() if name in guest.hosts}
        expect(left, {stuck.instance for stuck in found.stuck})
        cloud.tally["drain", "done" if found.plan.moves else "idle"] += 1


@scenario(weight=2)
def make_room_for_a_guest(cloud, dice, trouble):
    def fits(request):
        wish = oracle.Wish("newcomer", request, frozenset(cloud.model.hosts))
        return bool(oracle.open_hosts(cloud.model, cloud.fleet, wish))

    requests = [draw_description(dice) for _ in range(8)]
    request = next((each for each in requests if not each.server_group and not fits(each)), requests[0])
    if oracle.names_an_unknown_label(cloud.model, request):
        return
    room = make_room(cloud.pick_scheduler(dice), request, max_moves=2, effort=0.1, solver=False)
    cloud.note(f"make room for {request}: {room}")
    expect(room.outcome == "fits", fits(request))
    cloud.tally["make room", room.outcome.value] += 1
    if room.outcome == "found" and _carry_out(cloud, dice, room.plan, trouble):
        assert fits(request), "the plan made no room"


def _carry_out(cloud, dice, plan, trouble):
    """Apply the plan step by step. Return whether it was left in peace, and so must have worked."""
    mishap = trouble and dice.choice(["stale", "rival", "failure", "crash"])
    if mishap == "stale":
        cloud.perform(draw_call(cloud, dice), dice)
    for _ in plan.moves:
        if mishap == "crash":
            _apply_one_step(cloud, dice, plan, mishap)
        applied = _apply_one_step(cloud, dice, plan, None if mishap == "crash" else mishap)
        if applied.outcome != "paused":
            assert applied.outcome == "done" or mishap not in (None, "crash"), f"the plan stopped: {applied}"
            break
    return mishap in (None, "crash")


def _apply_one_step(cloud, dice, plan, mishap):
    scheduler, under_way, failures = cloud.pick_scheduler(dice), [], []
    companions = []  # those whose moves are called off if the first member's fails

    def migrate(move, selection):
        try:
            call = PlannedMove(Request(operation=move.operation, instance=move.instance), move.destination)
            commit = next(moves for moves in in_commits(plan.moves) if move in moves)
            rest, answer = commit[commit.index(move) :], [selection]
            if rest[1:] and not cloud.model.guests[move.instance].moving:
                requests = [Request(operation=step.operation, instance=step.instance) for step in rest]
                call, answer = (
                    Gang(tuple(map(Member, requests, [step.destination for step in rest]))),
                    UNHEARD,
                )
            companions.extend(commit[1:] if move == commit[0] else ())
            cloud.note(str(call))
            cloud.judge(call, answer)
            under_way.append((move.instance, cloud.model.guests[move.instance].hosts))
            if mishap == "rival":
                rival = draw_rival(cloud, dice, End("confirm", move.instance))
                cloud.perform(rival, dice, None, cloud.pick_scheduler(dice, scheduler))
        except Exception as failure:  # apply_plan would take it for a failed migration
            failures.append(failure)
        if mishap == "failure":
            raise RuntimeError("the migration failed")
        if mishap == "crash":
            raise Crash

    try:
        applied = apply_plan(scheduler, plan, migrate=migrate, steps=1)
    except Crash:
        applied = None
    if failures:
        raise failures[0]
    verb = "revert" if mishap == "failure" else "confirm"
    ends = [(verb, instance, hosts) for instance, hosts in under_way if applied]
    if applied and applied.outcome == "failed":
        ends += [("revert", step.instance, {step.source, step.destination}) for step in companions]
    guests = cloud.model.guests
    if calls := [
        End(verb, name) for verb, name, hosts in ends if name in guests and guests[name].hosts == hosts
    ]:
        cloud.judge(Several(tuple(calls)), UNHEARD)
        assert not any(cloud.model.guests[call.instance].moving for call in calls), (
            "the plan left a move open"
        )
    return applied
