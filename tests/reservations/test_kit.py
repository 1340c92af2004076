import attrs
import pytest

from numasched import InvalidRequest
from numasched.testing import (
    assert_valid_handover,
    assert_valid_move,
    make_host,
    make_request,
    with_reservation,
)

HOST = with_reservation(make_host(), make_request(pinned=True, project_id="p"), count=2)
SLOT, OTHER = HOST.allocations
GUEST = attrs.evolve(SLOT, instance="vm")


@pytest.mark.parametrize(
    ("changes", "rule"),
    [({"slot": OTHER.slot}, "R1"), ({"project_id": "q"}, "R2"), ({"cells": OTHER.cells}, "R3")],
)
def test_a_wrong_handover_is_named(changes, rule):
    assert_valid_handover(SLOT, GUEST)
    with pytest.raises(AssertionError, match=rule):
        assert_valid_handover(SLOT, attrs.evolve(GUEST, **changes))


def test_a_move_must_take_the_slot_along():
    with pytest.raises(AssertionError, match="R4"):
        assert_valid_move(
            HOST, GUEST, make_host("b"), attrs.evolve(GUEST, slot=None, reservation=None), "migrate"
        )


def test_slots_that_do_not_fit_are_refused():
    with pytest.raises(InvalidRequest, match="slot-13 does not fit"):
        with_reservation(make_host(), make_request(pinned=True), count=13)
