"""Small documents, of which a test changes the one fact that it is about."""

from pathlib import Path

import pytest

from numasched.errors import InvalidFleet, InvalidRequest
from numasched.formats import load_fleet, load_request

DATA = Path(__file__).parent / "data"
EVERY_KEY = DATA / "every-key.yaml"
GPU = "0000:3b:00.0"


def cell(**facts):
    return {"id": 0, "cores": [[0, 2], [1, 3]], "memory_mb": 4096, **facts}


def host(**facts):
    return {"name": "a", "cells": [cell()], **facts}


def fleet(**facts):
    """A fleet of one host."""
    return {"hosts": [host(**facts)]}


def guest(instance="vm", **facts):
    """An allocation with one cell, which has these facts."""
    return {"instance": instance, "cells": [{"host_cell": 0, **facts}]}


def request(**facts):
    return {"flavor": {"vcpus": 2, "memory_mb": 512}, **facts}


def fleet_refusal(source):
    with pytest.raises(InvalidFleet) as caught:
        load_fleet(source)
    return str(caught.value)


def request_refusal(source):
    with pytest.raises(InvalidRequest) as caught:
        load_request(source)
    return str(caught.value)
