"""Nova's own filters and weighers, through the adapter, stand in for out-of-tree ones."""

import subprocess
import sys
import uuid
from datetime import timedelta

import pytest
from hypothesis import event, given, settings

import numasched
from numasched.openstack import NovaFilter, NovaWeigher
from numasched.testing import check_filter, check_weigher, make_fleet, make_host, make_request
from numasched.testing._builders import as_state, context_of
from tests.manual.pages import run_page
from tests.nova.clouds import clouds
from tests.nova.test_differential import nova  # noqa: F401
from tests.openstack.nova_rows import Rows
from tests.shared import ROOT, needs_shared

pytestmark = [needs_shared, pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("nova")]

FEW = settings(max_examples=settings.default.max_examples // 5)
# The first reads Nova's database, and the second a move between its cell databases.
NEED_A_DATABASE = {"ImagePropertiesWeigher", "CrossCellWeigher"}


def valid_requests(nova, peer, cloud):  # noqa: F811
    for document in cloud.requests:
        try:
            yield document, peer.request_spec(document)
        except nova.Invalid:
            continue


@pytest.mark.parametrize("odd_hardware", [False, True], ids=["policies", "hardware"])
def test_each_filter_of_nova_gives_the_verdict_that_it_gives_on_novas_own_objects(nova, odd_hardware):  # noqa: F811
    from nova.scheduler.filters import all_filters

    classes = all_filters()

    @FEW
    @given(clouds(odd_hardware=odd_hardware))
    def compare(cloud):
        peer, fleet = nova.NovaPeer(cloud.fleet, cloud.config), numasched.load_fleet(cloud.fleet)
        conf, filters = numasched.load_config(cloud.config), [NovaFilter(plugin) for plugin in classes]
        for document, spec in valid_requests(nova, peer, cloud):
            request = context_of(numasched.load_request(document), fleet, conf)
            for host in fleet.hosts:
                state = as_state(
                    host, [aggregate for aggregate in fleet.aggregates if host.name in aggregate.hosts]
                )
                for kind, adapted in zip(classes, filters, strict=True):
                    theirs = peer.hosts[host.name].state
                    theirs.allocation_candidates = [{"mappings": {"": []}}]
                    expected = bool(kind().host_passes(theirs, spec))
                    assert bool(adapted.host_passes(state, request)) == expected, (kind, host.name, document)
                    if not expected:
                        event(f"{kind.__name__} refuses")

    compare()


def test_novas_filters_and_weighers_in_our_scheduler_rank_as_our_own_do(nova):  # noqa: F811
    from nova.scheduler import filters, weights

    filter_classes = {plugin.__name__: plugin for plugin in filters.all_filters()}
    weigher_classes = [plugin for plugin in weights.all_weighers() if plugin.__name__ not in NEED_A_DATABASE]

    @FEW
    @given(clouds(odd_hardware=False))
    def compare(cloud):
        peer = nova.NovaPeer(cloud.fleet, cloud.config)  # it gives Nova's global CONF the same options
        options = {
            **cloud.config["filter_scheduler"],
            "weight_classes": [plugin.__name__ for plugin in weigher_classes],
        }
        ours = numasched.Scheduler(cloud.fleet, {**cloud.config, "filter_scheduler": options})
        adapted = numasched.Scheduler(
            cloud.fleet,
            {**cloud.config, "filter_scheduler": {**options, "enabled_filters": [], "weight_classes": []}},
            filters=[filter_classes[name] for name in options["enabled_filters"]],
            weighers=[plugin() for plugin in weigher_classes],
        )
        for document, _ in valid_requests(nova, peer, cloud):
            expected = {ranked.host: ranked.weight for ranked in ours.rank(document)}
            assert {ranked.host: ranked.weight for ranked in adapted.rank(document)} == pytest.approx(
                expected, abs=1e-6
            )
            event("hosts that fit", min(len(expected), 2))

    compare()


def test_adapted_plugins_keep_the_contract(nova):  # noqa: F811
    from nova.scheduler.filters.num_instances_filter import NumInstancesFilter
    from nova.scheduler.weights.ram import RAMWeigher

    check_filter(NovaFilter(NumInstancesFilter()))
    check_weigher(NovaWeigher(RAMWeigher()))


def test_plugins_that_take_the_whole_list_get_the_hosts_with_room_in_one_call():
    from nova.scheduler import filters, host_manager, weights

    calls = []

    class LastTwo(filters.BaseHostFilter):
        def filter_all(self, states, spec):
            calls.append([state.host for state in states])
            assert isinstance(states[0], host_manager.HostState)
            assert spec.obj_attr_is_set("flavor") and spec.image.id == str(uuid.UUID(int=0))
            return states[-2:]

    class ByPosition(weights.BaseHostWeigher):
        def _weigh_object(self, state, spec):
            raise NotImplementedError

        def weigh_objects(self, weighed, spec):
            return list(range(len(weighed)))

        def weight_multiplier(self, state):
            return 5

    fleet = make_fleet(make_host("a"), make_host("b"), make_host("c"), make_host("full", memory_mb=1024))
    conf = {"filter_scheduler": {"weight_classes": []}}
    scheduler = numasched.Scheduler(fleet, conf, filters=[LastTwo], weighers=[ByPosition])
    assert [(ranked.host, ranked.weight) for ranked in scheduler.rank(make_request())] == [("c", 5), ("b", 0)]
    assert calls == [["a", "b", "c"]]
    assert "refused by LastTwo" in scheduler.explain(make_request()).describe("a")
    assert scheduler.schedule(make_request())[0].host == "c"


def test_a_filter_reads_the_instances_and_runs_on_a_rebuild_only_if_it_says_so():
    from nova.scheduler import filters

    class OneImageAHost(filters.BaseHostFilter):
        def host_passes(self, state, spec):
            others = [other for other in state.instances.values() if other.uuid != spec.instance_uuid]
            return all(other.image_ref == spec.image.id and other.flavor.vcpus == 2 for other in others)

    class AlsoOnRebuild(OneImageAHost):
        RUN_ON_REBUILD = True

    for kind, rebuilds in ((OneImageAHost, True), (AlsoOnRebuild, False)):
        scheduler = numasched.Scheduler(make_fleet(1), filters=[kind()])
        scheduler.schedule(make_request(instances=["vm-1", "vm-2"], image={"id": "debian"}))
        assert not scheduler.rank(make_request(image={"id": "alpine"}))
        rebuild = {"instance": "vm-1", "operation": "rebuild", "image": {"id": "alpine"}}
        assert bool(scheduler.rank(rebuild)) == rebuilds


def test_a_plugin_reads_its_own_option_from_the_file_even_as_it_is_made(tmp_path):
    (tmp_path / "acme.py").write_text(
        "import nova.conf\nfrom nova.scheduler import filters\nfrom oslo_config import cfg\n"
        "nova.conf.CONF.register_opt(cfg.StrOpt('avoid'), 'acme')\n"
        "class Avoid(filters.BaseHostFilter):\n"
        "    def __init__(self): self.avoid = nova.conf.CONF.acme.avoid\n"
        "    def host_passes(self, state, spec): return state.host != self.avoid\n"
    )
    (tmp_path / "nova.conf").write_text(
        "[filter_scheduler]\navailable_filters = acme.Avoid\nenabled_filters = Avoid\n[acme]\navoid = host0\n"
    )
    script = (
        "import numasched, numasched.testing as t\n"
        "scheduler = numasched.Scheduler(t.make_fleet(2), 'nova.conf')\n"
        "print([ranked.host for ranked in scheduler.rank(t.make_request())])"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "['host1']\n", done.stderr


def test_the_examples_of_the_manual_hold(tmp_path, monkeypatch):
    from nova.scheduler.filters import HostFilterHandler

    rows = Rows()
    rows.heard(-timedelta(hours=1))
    for name in ("cell1", "api", "placement"):
        rows.write(name, f"sqlite:///{tmp_path}/{name}.db")
    (tmp_path / "nova.conf").write_text(
        "[database]\nconnection = sqlite:///cell0.db\n[api_database]\nconnection = sqlite:///api.db\n"
    )
    (tmp_path / "placement.conf").write_text("[placement_database]\nconnection = sqlite:///placement.db\n")
    assert run_page(ROOT / "doc" / "nova.rst", tmp_path, monkeypatch) > 0

    options = numasched.load_config(tmp_path / "scheduler.conf").filter_scheduler
    available = HostFilterHandler().get_matching_classes(options.available_filters)
    assert set(options.enabled_filters) <= {plugin.__name__ for plugin in available}
