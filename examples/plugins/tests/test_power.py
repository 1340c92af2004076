import pytest
from numasched_racks.power import PowerBudgetFilter

from numasched import Reason, load_config
from numasched.testing import check_filter, make_host, make_request


@pytest.mark.parametrize("metadata", [{"power_budget_w": 20}, {}], ids=["at the limit", "no budget"])
def test_a_host_with_power_to_spare_passes(metadata):
    assert PowerBudgetFilter().host_passes(make_host(metadata=metadata), make_request(vcpus=4)) is True


def test_running_guests_use_up_the_budget():
    guest = {"instance": "vm-1", "resources": {"VCPU": 1}}
    host = make_host(metadata={"power_budget_w": 20}, allocations=[guest])
    verdict = PowerBudgetFilter().host_passes(host, make_request(vcpus=4))
    assert verdict == Reason("over-power-budget", needed=20, found=15)


def test_the_draw_of_a_vcpu_is_an_option():
    power = PowerBudgetFilter()
    power.configure(load_config({"racks": {"watts_per_vcpu": 6}}))
    assert power.host_passes(make_host(metadata={"power_budget_w": 20}), make_request(vcpus=4)).needed == 24


def test_it_keeps_the_plugin_contract():
    check_filter(PowerBudgetFilter())
