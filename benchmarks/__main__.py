import subprocess
import sys

from benchmarks.shared import ROOT, parser_for

BENCHMARKS = ("live", "speed", "claims", "inside_nova", "capacity", "fleet_plans", "policies")

if __name__ == "__main__":
    parser_for(f"Run every benchmark: {', '.join(BENCHMARKS)}.").parse_args()
    for name in BENCHMARKS:
        print(f"# {name}", flush=True)
        if status := subprocess.call([sys.executable, "-m", f"benchmarks.{name}", *sys.argv[1:]], cwd=ROOT):
            sys.exit(status)
