"""A program loads only the parts that it uses."""

import subprocess
import sys

PROGRAM = """
import sys
from numasched import NoValidHost, Scheduler

def loaded():
    parts = ["asyncio", "_async_scheduler", "_async_store", "_gang.search", "_preemption.choosing"]
    print(*[part for part in parts if any(name.endswith(part) for name in sys.modules)], sep=",")

def refuse(request):
    try:
        scheduler.schedule(request)
    except NoValidHost as refusal:
        str(refusal), scheduler.explain(request)

host = {"name": "a", "cells": [{"id": 0, "cores": [[0], [1]], "memory_mb": 8192}]}
scheduler = Scheduler({"hosts": [host]})
small, large = [{"flavor": {"vcpus": vcpus, "ram": 512}} for vcpus in (1, 100)]
scheduler.release(scheduler.schedule({**small, "num_instances": 2})[0].instance)
refuse(large)
loaded()
scheduler.schedule_all([small, small])
loaded()
refuse({**large, "preempt": True})
loaded()
"""


def test_gangs_preemption_and_asyncio_load_on_first_use():
    lines = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).splitlines()
    assert lines == ["", "_gang.search", "_gang.search,_preemption.choosing"]
