"""The manual's one-member-per-rack filter, from the example package, which need not be installed."""

import runpy
from pathlib import Path

_SOURCE = Path(__file__).parents[2] / "examples/plugins/numasched_racks/spread.py"

OnePerRackFilter = runpy.run_path(str(_SOURCE))["OnePerRackFilter"]


class Unscoped(OnePerRackFilter):
    def scopes(self, request):
        return ()
