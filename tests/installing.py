"""Installs a wheel, an sdist and a git URL, each into an empty environment, and uses it from elsewhere."""

import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PLACE = ["--request", "examples/request.yaml"]
FLEET = ["--fleet", "examples/fleet.yaml"]
STORE = ["--store", "sqlite:///fleet.db"]

LIBRARY = """
import doctest, importlib.metadata, importlib.resources, sys
import numasched

assert "site-packages" in numasched.__file__, numasched.__file__
assert (importlib.resources.files("numasched") / "py.typed").is_file()
for point in importlib.metadata.distribution("numasched").entry_points:
    point.load()
result = doctest.testfile("README.rst", False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
sys.exit(result.failed or not result.attempted)
"""


def run(*command, cwd, status=0, says=""):
    done = subprocess.run(command, cwd=cwd, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if done.returncode != status or says not in done.stdout:
        sys.exit(f"{command} gave status {done.returncode}, and printed:\n{done.stdout}")


def check(source, folder):
    venv.create(folder / "env", with_pip=True)
    python, command = folder / "env/bin/python", folder / "env/bin/numasched"
    run(python, "-m", "pip", "install", "-q", source, cwd=folder)
    shutil.copytree(ROOT / "examples", folder / "examples")
    shutil.copy(ROOT / "README.rst", folder)
    run(python, "-c", LIBRARY, cwd=folder)
    run(command, "schedule", *FLEET, *PLACE, cwd=folder, says="nfv-")
    run(command, "load", *STORE, *FLEET, cwd=folder)
    run(command, "schedule", *STORE, *PLACE, cwd=folder)
    run(command, "export", *STORE, cwd=folder, says="router-2")
    run(command, "report", *STORE, cwd=folder, says="<script")
    run(command, "export", "--store", "postgresql:///fleet", cwd=folder, status=2, says="[postgresql]")
    run(python, "-c", "import numasched.testing.strategies", cwd=folder, status=1, says="[testing]")
    for program in sorted(ROOT.glob("tests/released/*/program.py")):
        run(python, "program.py", cwd=shutil.copytree(program.parent, folder / program.parent.name))


def main():
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        run(sys.executable, "-m", "build", "--outdir", work / "dist", cwd=ROOT)
        sources = {"wheel": next(work.glob("dist/*.whl")), "sdist": next(work.glob("dist/*.tar.gz"))}
        if (ROOT / ".git").exists():
            sources["git"] = f"git+{ROOT.as_uri()}"
        for kind, source in sources.items():
            check(source, work / kind)
            print(f"{kind}: installs and runs")


if __name__ == "__main__":
    main()
