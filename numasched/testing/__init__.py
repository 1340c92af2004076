"""Builders and checks for tests of numasched and of plugins. They need neither pytest nor Hypothesis."""

from numasched.testing._builders import make_fleet, make_host, make_request
from numasched.testing._cards import CONFIG, DEVICE_PROFILES, make_fpga, make_gpus, make_mig_gpus, make_nic
from numasched.testing._checks import check_filter, check_prefilter, check_weigher
from numasched.testing._racks import make_racks
from numasched.testing._reservations import with_reservation
from numasched.testing._validity import (
    assert_valid_allocation,
    assert_valid_handover,
    assert_valid_move,
    assert_valid_preemption,
    assert_valid_scopes,
)

__all__ = [
    "CONFIG",
    "DEVICE_PROFILES",
    "assert_valid_allocation",
    "assert_valid_handover",
    "assert_valid_move",
    "assert_valid_preemption",
    "assert_valid_scopes",
    "check_filter",
    "check_prefilter",
    "check_weigher",
    "make_fleet",
    "make_fpga",
    "make_gpus",
    "make_host",
    "make_mig_gpus",
    "make_nic",
    "make_racks",
    "make_request",
    "with_reservation",
]
