import pytest
from numasched_racks.racks import FAR, NearRackWeigher

from numasched import InvalidRequest
from numasched.testing import check_weigher, make_host, make_request


@pytest.mark.parametrize(
    ("metadata", "value"), [({"rack": 7}, 0), ({"rack": 5}, -2), ({"rack": 99}, -FAR), ({}, -FAR)]
)
def test_a_nearer_rack_weighs_more(metadata, value):
    request = make_request(scheduler_hints={"near_rack": 7})
    assert NearRackWeigher().weigh(make_host(metadata=metadata), request) == value


def test_a_hint_that_is_no_number_is_refused():
    with pytest.raises(InvalidRequest, match="near_rack"):
        NearRackWeigher().weigh(make_host(), make_request(scheduler_hints={"near_rack": "top"}))


def test_it_keeps_the_plugin_contract():
    check_weigher(NearRackWeigher())
