"""Install a release of Vela, in a folder of its own that no other Python has on its path."""

import contextlib
import csv
import glob
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time

from mlia_gate.data.options import Progress
from mlia_gate.engines import installed
from mlia_gate.errors import GateError, ModelError
from mlia_gate.system import cache, git
from mlia_gate.system.files import is_inside, relative, repository_root

_PATIENCE = 1800  # seconds; a 3.x is built from source
# Each release needs the numpy of its day. On numpy 2, those before 4.2 overflow in MEAN.
_FIRST_ON_NUMPY_2 = (4, 2)
_FOR_PIP = {
    "PIP_REQUIRE_VIRTUALENV": "0",
    "PIP_REQUIRE_HASHES": "0",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
}
# As pip and uv word them.
_NOT_BUILT = r"Failed (building wheel for|to build) `?ethos.u.vela"
_NO_RELEASE = r"ethos.u.vela==\S+ \(from versions: \d|no version of ethos.u.vela"
_NO_NETWORK = r"(?i)\bconnect|timed out|dns error|versions: none|was disabled|were disabled"


def folder(release: str) -> str:
    top = os.environ.get("MLIA_GATE_VELA_DIR") or os.path.join(cache.folder(), "vela")
    name = f"{release}-{sys.implementation.cache_tag}-{sysconfig.get_platform()}"
    return os.path.join(os.path.abspath(top), name)


def ensure(release: str, progress: Progress | None = None) -> None:
    """A folder gets its name only when it is whole, so a killed or a second run does no harm."""
    if release == installed.version(installed.VELA):
        return
    place = folder(release)
    if os.path.isdir(place):
        _refuse_committed(place)
    if _is_usable(place, release):
        return
    top = os.path.dirname(place)
    print(f"mlia-gate: installing Vela {release} into {top}", file=sys.stderr, flush=True)
    try:
        os.makedirs(top, exist_ok=True)
        for entry in os.scandir(top):  # left by a run that was killed
            if entry.name.startswith("partial-") and time.time() - entry.stat().st_mtime > 86400:
                shutil.rmtree(entry, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix="partial-", dir=top) as partial:
            _mark(partial)
            _install(release, packages := os.path.join(partial, "packages"), progress)
            _mark(packages)
            if os.path.isdir(place) and not _is_usable(place, release):
                os.rename(place, os.path.join(partial, "unusable"))
            os.rename(packages, place)
    except OSError as error:
        if not _is_usable(place, release):  # else another run was quicker
            raise GateError(
                f"Vela {release} could not be installed into `{top}`: {error.strerror}. "
                "Set `MLIA_GATE_VELA_DIR` to a folder that can be written."
            ) from None


def _needs_numpy_1(release: str) -> bool:
    return tuple(map(int, release.split("."))) < _FIRST_ON_NUMPY_2


def _requirements(release: str) -> list[str]:
    wanted = [f"{installed.VELA}=={release}"]
    if release.startswith("3."):
        wanted.append("setuptools<81")  # it finds its own version with pkg_resources
    if _needs_numpy_1(release):
        return [*wanted, "numpy<2"]
    return [*wanted, "numpy<2.2"] if release.startswith("4.") else wanted


def _is_usable(place: str, release: str) -> bool:
    """Tell whether an install has the right numpy, and still has each of its files."""
    numpy = "numpy-1.*" if _needs_numpy_1(release) else "numpy-*"
    for package in ("ethos_u_vela-*", numpy):
        if not glob.glob(f"{package}.dist-info", root_dir=place):
            return False
    records = glob.glob("*.dist-info", root_dir=place)
    return all(_has_its_files(place, os.path.join(place, name, "RECORD")) for name in records)


def _has_its_files(place: str, record: str) -> bool:
    """Look for the files of one package, apart from its commands and its bytecode."""
    try:
        with open(record, encoding="utf-8", newline="") as file:
            names = [row[0] for row in csv.reader(file) if row]
    except OSError:
        return False
    needed = (name for name in names if not (name.startswith("..") or name.endswith(".pyc")))
    return all(os.path.exists(os.path.join(place, name)) for name in needed)


def _mark(place: str) -> None:
    """If the cache lies in the repository, a search for models stays out of this folder."""
    with open(os.path.join(place, "pyvenv.cfg"), "w"):
        pass


def _refuse_committed(place: str) -> None:
    """Some CI systems keep their caches in the checkout, where a pull request can put files."""
    root = repository_root(os.getcwd())
    for path in {place, os.path.realpath(place)}:
        if root and is_inside(path, root):
            name = relative(path, root)
            listed = git.run(
                root, "--literal-pathspecs", "ls-files", "-z", "--", name.split("/")[0]
            )
            # A symlink or a submodule on the way there counts too.
            if any(
                f"{each}/".startswith(f"{name}/") or name.startswith(f"{each}/")
                for each in git.names(listed)
            ):
                raise GateError(f"git tracks files in `{name}`, which would be run. Remove them.")


def _installer() -> list[str]:
    """The tool that installed the gate, since it has the user's index settings."""
    uv = shutil.which("uv")
    if installed.installer(installed.VELA) == "uv" and uv and os.path.isabs(uv):
        return [uv, "pip", "install", "--python", sys.executable, "--compile-bytecode"]
    python = sys.executable
    if not importlib.util.find_spec("pip"):  # as in the Action's environment
        python = getattr(sys, "_base_executable", python)
    return [python, "-I", "-m", "pip", "install", "--no-user", "--no-input"]


def _install(release: str, place: str, progress: Progress | None) -> None:
    if _needs_numpy_1(release) and sys.version_info >= (3, 13):
        raise GateError(
            f"Vela {release} needs numpy 1, which does not exist for Python 3.13. Run the gate "
            "with Python 3.11 or 3.12, or pin a release from 4.2.0 on."
        )
    deadline = time.monotonic() + _PATIENCE
    with subprocess.Popen(
        [*_installer(), "--target", place, "--only-binary", "numpy", *_requirements(release)],
        cwd=os.path.abspath(os.sep),  # where no project's settings apply
        env=os.environ | _FOR_PIP,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as installer:
        try:
            while time.monotonic() < deadline:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    log, _ = installer.communicate(timeout=0.2)
                    if installer.returncode:
                        raise _explained(release, log.decode(errors="replace"))
                    return
                if progress:
                    progress(f"Installing Vela {release}")
        finally:
            installer.kill()
    raise GateError(f"installing Vela {release} took over half an hour. Try again.")


def _explained(release: str, log: str) -> GateError:
    """The log itself can name a private index, so little of it goes into a report."""
    start = f"Vela {release} could not be installed"
    if re.search(_NOT_BUILT, log):
        remedy = "Install a C compiler and Python's headers, or pin a release from 4.0.1 on"
        return GateError(f"{start}: it is built from source. {remedy}.")
    if re.search(_NO_RELEASE, log):
        return ModelError(
            f"{start}: the index has no such release for this Python. Correct `vela-version`."
        )
    if re.search(_NO_NETWORK, log):
        remedy = "Where it can be, run `mlia-gate install`, and keep the gate's cache"
        return GateError(f"{start}: no package index with it could be reached. {remedy}.")
    if "No module named pip" in log:
        return GateError(f"{start}: this Python has no pip. Run `python -m ensurepip`.")
    return GateError(
        f"{start}. Run `pip install {installed.VELA}=={release}` in a new environment to see why."
    )
