"""The example files, and small documents of a test's own."""

import json

from numasched import dump
from tests.shared import ROOT

EXAMPLES = ROOT / "examples"
FLEET = EXAMPLES / "fleet.yaml"
REQUEST = EXAMPLES / "request.yaml"
HOST_FILES = [EXAMPLES / "hosts" / name for name in ("compute-1.xml", "nodedev.xml", "nova.conf")]

#: A name that would act on a terminal, on rich, on HTML and on XML, if it were let.
UNRULY = "[red]é日[/]:smile:\x1b[2J\n\u202e</script><img src=x>&amp;\"'"
UNRULY_AS_SHOWN = "[red]é日[/]:smile:\\x1b[2J\\n\\u202e</script><img src=x>&amp;\"'"


def saved(folder, value, name="document.json"):
    path = folder / name
    path.write_text(json.dumps(dump(value)))
    return path


def pinned(instance, cpus, host_cell=0, memory_mb=1024, **cell):
    return {
        "instance": instance,
        "resources": {"PCPU": len(cpus), "MEMORY_MB": memory_mb},
        "cells": [{"host_cell": host_cell, "pins": dict(enumerate(cpus)), "memory_mb": memory_mb, **cell}],
    }
