"""Plugins in Nova's shape, where Nova is not installed. tests/nova runs real ones on real objects."""

import subprocess
import sys

import pytest

import numasched
from numasched.openstack import NovaFilter, NovaWeigher
from numasched.openstack._nova_plugins import adapt
from numasched.testing import check_filter, check_weigher, make_fleet, make_host, make_nic, make_request


class BaseHostFilter:
    pass


class BaseHostWeigher:
    minval = maxval = None


class RackFilter(BaseHostFilter):
    def host_passes(self, host_state, spec_obj):
        wanted = spec_obj.get_scheduler_hint("rack") or spec_obj.image.properties.get("os_distro")
        return wanted is None or any(
            aggregate.metadata.get("rack") == wanted for aggregate in host_state.aggregates
        )


class RoomWeigher(BaseHostWeigher):
    minval, maxval = 0, 20

    def _weigh_object(self, host_state, spec_obj):
        cells = host_state.numa_topology.cells if host_state.numa_topology else []
        free = sum(len(cell.pcpuset - cell.pinned_cpus) for cell in cells)
        return free + sum(pool["count"] for pool in host_state.pci_stats.pools) - spec_obj.vcpus

    def weight_multiplier(self, host_state):
        return 10


def test_a_scheduler_knows_them_by_their_bases():
    hosts = [make_host("a", cores=4, devices=[make_nic(vfs=2)]), make_host("b"), make_host("c")]
    fleet = make_fleet(hosts, aggregates=[{"name": "r1", "hosts": ["a", "b"], "metadata": {"rack": "r1"}}])
    conf = {"filter_scheduler": {"weight_classes": [f"{__name__}.RoomWeigher"]}}
    scheduler = numasched.Scheduler(fleet, conf, filters=[RackFilter()])
    request = make_request(scheduler_hints={"rack": "r1"})
    assert [(ranked.host, ranked.weight) for ranked in scheduler.rank(request)] == [("b", 10), ("a", 6.5)]
    assert "refused by RackFilter" in scheduler.explain(request).describe("c")


def seen_by_a_plugin():
    """The state of a host that has one guest, and the spec of another like it."""
    seen = []

    class Watcher(BaseHostFilter):
        def host_passes(self, host_state, spec_obj):
            seen.append((host_state, spec_obj))
            return True

    host = make_host("a", devices=[make_nic(vfs=2)], metrics={"cpu.percent": 40, "watts": 300})
    zone = {"name": "r1", "hosts": ["a"], "metadata": {"availability_zone": "east"}}
    scheduler = numasched.Scheduler(make_fleet(host, aggregates=[zone]), filters=[Watcher()])
    keys = {"pinned": True, "sriov": "physnet0", "server_group": {"name": "db", "policy": "affinity"}}
    [first] = scheduler.schedule(make_request(instance="vm-1", image={"id": "debian"}, **keys))
    scheduler.rank(make_request(image={"id": "alpine"}, **keys))
    return *seen[-1], first.allocation


def test_a_plugin_reads_ordinary_fields():
    state, spec, held = seen_by_a_plugin()
    assert (spec.image.id, spec.image.name, spec.image.min_ram) == ("alpine", "alpine", 0)
    assert (spec.flavor.rxtx_factor, spec.root_required, len(spec.requested_networks)) == (1.0, set(), 1)
    numbers = [spec.flavor.id, state.aggregates[0].id, state.service["id"], state.service["version"]]
    assert all(type(number) is int and 0 < number < 2**31 for number in numbers)
    metrics = {metric["name"]: metric["value"] for metric in state.metrics.to_list()}
    assert metrics == {"cpu.percent": 0.4, "watts": 300}

    instance = state.instances.copy().pop("vm-1")
    assert instance is state.instances["vm-1"]
    assert (instance.instance_type_id, instance.availability_zone) == (spec.flavor.id, "east")
    pins = instance.numa_topology.cells[0].cpu_pinning_raw
    assert {int(vcpu): cpu for vcpu, cpu in pins.items()} == held.cells[0].pins
    assert [device.address for device in instance.pci_devices] == [held.devices[0].address]


def test_a_filter_of_the_whole_list_judges_a_rebuild_on_a_full_host():
    class TrustedImages(BaseHostFilter):
        RUN_ON_REBUILD = True

        def filter_all(self, host_states, spec_obj):
            return [] if spec_obj.image.id == "unsigned" else host_states

    scheduler = numasched.Scheduler(make_fleet(make_host(memory_mb=8192)), filters=[TrustedImages()])
    scheduler.schedule(make_request(memory_mb=6144, instance="vm-1"))
    rebuild = {"instance": "vm-1", "operation": "rebuild"}
    assert scheduler.rank(rebuild | {"image": {"id": "signed"}})
    assert not scheduler.rank(rebuild | {"image": {"id": "unsigned"}})


def test_they_keep_the_contract():
    check_filter(NovaFilter(RackFilter))
    check_weigher(NovaWeigher(RoomWeigher()))


def test_anything_else_is_not_taken_for_one():
    assert (
        adapt(RackFilter(), "weigher") is adapt(RoomWeigher(), "filter") is adapt(object(), "filter") is None
    )
    with pytest.raises(numasched.InvalidConfig, match="RoomWeigher was not written for Nova"):
        NovaFilter(RoomWeigher())


def test_a_field_that_does_not_exist_is_the_plugins_error():
    class Curious(BaseHostFilter):
        def host_passes(self, host_state, spec_obj):
            return host_state.colour

    with pytest.raises(
        numasched.PluginError, match=r"Curious raised AttributeError on host host0: .* no colour"
    ):
        numasched.Scheduler(make_fleet(1), filters=[Curious]).rank(make_request())


def test_a_nova_conf_that_enables_our_filter_inside_nova_is_read_here_too():
    options = {
        "available_filters": ["numasched.openstack.nova.NumaschedFilter"],
        "enabled_filters": ["NumaschedFilter"],
    }
    scheduler = numasched.Scheduler(
        make_fleet(make_host("small", cores=2), make_host("big")), {"filter_scheduler": options}
    )
    assert [ranked.host for ranked in scheduler.rank(make_request(4, pinned=True))] == ["big"]


def test_the_adapters_load_without_nova_a_database_or_keystone():
    script = "import sys; from numasched.openstack import NovaFilter\n"
    script += "print({'nova', 'keystoneauth1', 'sqlalchemy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
