from pathlib import Path

from numasched import Scheduler
from numasched.testing import make_fleet, make_host, make_request

LICENSED = ["CUSTOM_WINDOWS_LICENSED"]


def test_a_configuration_names_the_plugins_by_entry_point():
    fleet = make_fleet(
        make_host("far", metadata={"rack": 1}, traits=LICENSED),
        make_host("near", metadata={"rack": 6}, traits=LICENSED),
        make_host("unlicensed", metadata={"rack": 7}),
        make_host("weak", metadata={"rack": 7, "power_budget_w": 15}, traits=LICENSED),
    )
    scheduler = Scheduler(fleet, Path(__file__).parent.parent / "nova.conf")
    request = make_request(image_properties={"os_type": "windows"}, scheduler_hints={"near_rack": 7})
    assert [ranked.host for ranked in scheduler.rank(request)] == ["near", "far"]
    assert scheduler.explain(request).hosts["weak"].stage == "PowerBudgetFilter"
