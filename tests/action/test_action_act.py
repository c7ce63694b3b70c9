"""Run action.yml itself under act, in a network namespace with nothing but loopback."""

import os
import subprocess
import sys

from conftest import ROOT, need
from test_action_files import tool

# Inside the namespace, which the stand-in server must share, pytest runs a second time.
ISOLATED = ("unshare", "--net", *(() if os.name != "posix" or os.getuid() == 0 else ("-r",)))


def test_the_action_under_act(shared, tmp_path):
    act, ip, _ = tool("act"), tool("ip"), tool("unshare")
    allowed = subprocess.run([*ISOLATED, "true"]).returncode == 0
    need(allowed, "the right to make a network namespace")
    wheels = tmp_path / "wheels"
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"]
    subprocess.run([*pip, "-d", wheels, "-r", ROOT / "requirements/base.txt"], check=True)
    old = tmp_path / "old"  # what only a later policy needs
    subprocess.run([*pip, "--no-deps", "-d", old, "-r", ROOT / "requirements/tosa.txt"], check=True)
    for release in ("4.2.0", "4.5.0"):
        subprocess.run([*pip, "-d", old, f"ethos-u-vela=={release}", "numpy<2.2"], check=True)
    inner = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    inner += [f"--basetemp={tmp_path / 'inner'}", "tests/action/action_under_act.py"]
    done = subprocess.run(
        [*ISOLATED, "sh", "-c", '"$0" link set lo up && exec "$@"', ip, *inner],
        cwd=ROOT,
        env=os.environ | {"ACT": act, "WHEELS": f"{wheels} {old}", "MLIA_GATE_CORPUS": str(shared)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "1 passed" in done.stdout, done.stdout + done.stderr
