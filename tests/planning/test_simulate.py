import sys
from importlib.util import find_spec

import attrs
import pytest

from numasched import InvalidInput, InvalidRequest, MissingExtra, NumaschedWarning, Scheduler
from numasched.model import Flavor, Fleet
from numasched.planning import Arrival, plot_simulations, simulate, uniform_fleet
from numasched.testing import make_fleet
from tests.command import run
from tests.planning.fleets import pinning_host
from tests.planning.rooms import occupied, pinned
from tests.shared import ROOT, require

EXAMPLE = (
    "simulate",
    "--trace",
    ROOT / "examples" / "trace.csv",
    "--hosts",
    3,
    "--cpus",
    16,
    "--arrivals",
    60,
)


def guest(time, departure, vcpus, memory_mb=1024, **keys):
    return Arrival(
        time, departure, Flavor(vcpus, memory_mb, extra_specs={"hw:cpu_policy": "dedicated"}), **keys
    )


def hosts(count, cpus, preset="spread", **keys):
    return Scheduler(uniform_fleet(count, cells=1, cpus=cpus, **keys), {"numasched": {"preset": preset}})


FRAGMENTING = [guest(0, None, 1), guest(1, None, 1), guest(2, None, 4)]


def test_guests_leave_when_the_trace_says_and_before_an_arrival_at_the_same_moment():
    scheduler = hosts(1, 4)
    outcome = simulate(scheduler, [guest(10, 20, 3), guest(15, 30, 2), guest(20, None, 4)])
    assert (outcome.offered, outcome.refused, outcome.offered_cpus, outcome.refused_cpus) == (3, 1, 9, 2)
    assert outcome.refused_share == 2 / 9
    assert [(sample.time, sample.cpu_use) for sample in outcome.samples] == [(0, 0.75), (5, 0.75), (10, 1.0)]
    assert outcome.first_refusal == outcome.samples[1]
    assert not scheduler.fleet.hosts[0].allocations


def test_packing_keeps_the_room_that_spreading_strands():
    spread, pack = (simulate(hosts(2, 4, preset), FRAGMENTING) for preset in ("spread", "pack"))
    assert (spread.refused_cpus, pack.refused_cpus) == (4, 0)
    # Of the CPUs asked for, 4 in 6 are for a guest that can use none of the 6 free, or 2 of them.
    assert spread.samples[1].stranded == pytest.approx(4 / 6 * 6 / 8)
    assert pack.samples[1].stranded == pytest.approx(4 / 6 * 2 / 8)


def test_making_room_lets_a_guest_in_and_counts_the_moves():
    outcome = simulate(hosts(2, 4), FRAGMENTING, make_room=True)
    assert (outcome.refused, outcome.rescued, outcome.moves, outcome.longest_plan) == (0, 1, 1, 1)
    assert [sample.moves for sample in outcome.samples] == [0, 0, 1]
    assert simulate(hosts(2, 4), FRAGMENTING, make_room=True, max_moves=0).refused == 1


def test_a_search_that_failed_is_made_again_once_the_fleet_has_changed():
    trace = [
        guest(0, None, 2, 4096),
        guest(1, 4, 1),
        guest(1, None, 2),
        *[guest(n, None, 4) for n in (2, 3, 4)],
    ]
    outcome = simulate(hosts(2, 4), trace, make_room=True)
    assert (outcome.refused, outcome.rescued) == (2, 1)


def test_a_fill_lets_nobody_leave_and_stops_at_the_first_refusal():
    outcome = simulate(hosts(1, 8), [guest(n, n + 0.5, 3) for n in range(9)], fill=True)
    assert (outcome.offered, outcome.first_refusal.arrivals, outcome.first_refusal.cpu_use) == (3, 3, 0.75)


def test_at_a_held_load_the_guest_that_is_due_first_leaves_only_when_it_must():
    trace = [guest(0, 9, 1), guest(1, 2, 2), guest(5, 6, 2), guest(7, 8, 1)]
    outcome = simulate(hosts(1, 10), trace, load=0.5)
    assert [sample.cpu_use for sample in outcome.samples] == [0.1, 0.3, 0.5, 0.4]


def test_memory_holds_the_load_too():
    outcome = simulate(hosts(1, 10, memory_mb=4096), [guest(n, 9, 1) for n in range(4)], load=0.5)
    assert [sample.memory_use for sample in outcome.samples] == [0.25, 0.5, 0.5, 0.5]


def test_a_refused_guest_counts_towards_the_held_load():
    outcome = simulate(hosts(2, 4), [guest(0, 1, 1), guest(0, 2, 1), guest(0, 9, 4), guest(0, 9, 3)], load=1)
    assert [sample.cpu_use * 8 for sample in outcome.samples] == [1, 2, 2, 4]


def test_the_fleets_own_guests_stay_and_count_whatever_their_names():
    scheduler = occupied((pinning_host("a", 10, cells=1), [pinned(3, "simulated-1")]))
    outcome = simulate(scheduler, [guest(n, 9, 1) for n in range(3)], load=0.5)
    assert [sample.cpu_use for sample in outcome.samples] == [0.4, 0.5, 0.5]


def test_only_hosts_in_service_count():
    fleet = make_fleet(pinning_host("a", 2), pinning_host("b", 2, enabled=False))
    assert simulate(Scheduler(fleet), [guest(0, None, 1)]).cpu_use == 0.25


def test_a_host_that_is_disabled_by_its_trait_adds_nothing_to_the_fleets_size():
    fleet = make_fleet(pinning_host("a", 2), pinning_host("b", 2, traits=["COMPUTE_STATUS_DISABLED"]))
    assert simulate(Scheduler(fleet), [guest(0, None, 1)]).cpu_use == 0.25


def test_the_warm_up_is_left_out():
    outcome = simulate(hosts(1, 4), [guest(0, 2, 4), guest(1, 2, 4), guest(2, 3, 1)], warm_up=2)
    assert (outcome.offered, outcome.offered_cpus, outcome.refused, outcome.cpu_use) == (1, 1, 0, 0.25)
    assert outcome.first_refusal.arrivals == 2


def test_a_guest_gets_only_gpus_of_its_models():
    def with_model(host, model):
        return attrs.evolve(host, devices=(attrs.evolve(host.devices[0], traits=frozenset([model])),))

    fleet = Fleet(tuple(map(with_model, uniform_fleet(2, gpus=1).hosts, ["CUSTOM_GPU_T4", "CUSTOM_GPU_A10"])))
    t4, either = (guest(0, None, 1, gpus=1, gpu_models=frozenset(m)) for m in (["t4"], ["T4", "A10"]))
    outcome = simulate(Scheduler(fleet), [t4, t4, either, either])
    assert [sample.refused_cpus for sample in outcome.samples] == [0, 1, 1, 2]


def test_guests_that_could_never_fit_are_pointed_out():
    with pytest.warns(NumaschedWarning, match="1 of the trace's 2 guests fit no host.*5 vCPUs"):
        simulate(hosts(1, 4), [guest(0, 1, 1), guest(0, 1, 5)])


def test_an_invalid_flavor_is_refused_before_the_run():
    with pytest.raises(InvalidRequest, match=r"hw:numa_nodes.*guests of 3 vCPUs"):
        simulate(hosts(1, 4), [Arrival(0, 1, Flavor(3, 1024, extra_specs={"hw:numa_nodes": "2"}))])


def test_progress_is_reported_along_the_way():
    reports = []
    simulate(hosts(1, 4), [guest(n, n, 1) for n in range(150)], progress=lambda *each: reports.append(each))
    assert reports == [(100, 150), (150, 150)]


def test_the_command_compares_presets_and_files_with_and_without_making_room(tmp_path):
    (tmp_path / "nova.conf").write_text("[numasched]\npreset = spread\n")
    name = str(tmp_path / "nova.conf")
    runs = run(*EXAMPLE, "--preset", "spread", "--config-file", name, "--make-room", "--format", "json").json[
        "runs"
    ]
    assert list(runs) == ["spread", name, "spread + room", f"{name} + room"]
    assert runs["spread"] == runs[name]
    assert runs["spread + room"]["moves"] > runs["spread"]["moves"] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--load", "95"], "for 95% give 0.95"),
        (["--load", "most"], "is not a share"),
        (["--warm-up", "60"], "less than the 60 arrivals"),
        (["--skip", "500"], "--skip = 500"),
        (["--max-moves", "3"], "needs --make-room"),
        (["--cells", "0"], "cells = 0"),
        (["--fleet", "fleet.yaml"], "--hosts: cannot be combined with --fleet"),
        (["--plot", "plot.bmp"], "must end in .png, .svg or .pdf"),
        (["--plot", "nowhere/plot.png"], "its folder does not exist"),
    ],
)
def test_bad_options_are_refused_before_the_run(arguments, message):
    outcome = run(*EXAMPLE, *arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


def test_a_plot_shows_each_name_as_plain_text(tmp_path):
    require(find_spec("matplotlib"), "matplotlib")
    outcome = simulate(hosts(2, 4), FRAGMENTING, make_room=True)
    plot_simulations({r"_$\nonsense$ <b>": outcome}, tmp_path / "plot.svg")
    drawn = (tmp_path / "plot.svg").read_text()
    assert r"_$\nonsense$ &lt;b&gt;" in drawn
    assert "Live migrations so far" in drawn
    with pytest.raises(InvalidInput, match="nothing to plot"):
        plot_simulations({}, tmp_path / "plot.svg")


def test_plotting_names_the_extra_that_it_needs(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(MissingExtra, match=r"numasched\[plots\]"):
        plot_simulations({}, tmp_path / "plot.png")


def test_a_host_that_could_never_take_a_guest_strands_nothing():
    fleet = make_fleet([pinning_host("large", 6, cells=1), pinning_host("small", 3, cells=1)])
    outcome = simulate(Scheduler(fleet), [guest(0, None, 4)])
    assert outcome.stranded == pytest.approx(2 / 9)


def test_a_fill_that_ends_within_the_warm_up_is_warned_of():
    with pytest.warns(NumaschedWarning, match="nothing was measured: the fleet was full at arrival 2"):
        outcome = simulate(hosts(1, 4), [guest(time, None, 4) for time in range(4)], fill=True, warm_up=2)
    assert outcome.offered == 0
