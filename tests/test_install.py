import os
import subprocess
import sys
from pathlib import Path

from tests.helpers import THREE_EVENTS, exported

ROOT = Path(__file__).parents[1]
# Says at exit where each module came from, because the checkout may be importable as well.
REPORT_MODULES = """
import atexit, sys

@atexit.register
def report():
    with open("modules.txt", "w") as file:
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] == "streamer":
                print(module.__file__, file=file)
"""


def call(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_command_runs_from_an_installed_wheel_outside_the_checkout(tmp_path):
    site = tmp_path / "site"
    call(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    call(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel)

    def files(folder):
        return {path.relative_to(folder) for path in (folder / "streamer").rglob("*.py")}

    assert files(site) == files(ROOT)
    assert (site / "streamer" / "py.typed").exists()

    (site / "sitecustomize.py").write_text(REPORT_MODULES)
    (tmp_path / "three.csv").write_text(THREE_EVENTS)
    arguments = "run", "three.csv", "--state", "state", "--export", "out"
    environment = os.environ | {"PYTHONPATH": str(site), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    call(site / "bin" / "streamer", *arguments, cwd=tmp_path, env=environment)
    assert exported(tmp_path / "out")["id"].to_pylist() == ["ann", "bob", "cy"]
    modules = [Path(line) for line in (tmp_path / "modules.txt").read_text().splitlines()]
    assert site / "streamer" / "graph" / "stage.py" in modules
    assert all(path.is_relative_to(site) for path in modules)
