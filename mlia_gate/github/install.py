"""Install the gate for the Action, in an environment of its own that a cache can hold.

This runs as a script before anything is installed, so it uses only the standard library.

    install.py plan      name the environment's folder and cache key, as step outputs
    install.py install   make the environment, unless it is there
"""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from typing import NoReturn

ROOT = Path(__file__).resolve().parents[2]
PYTHONS = ((3, 11), (3, 12), (3, 13))


def stop(message: str) -> NoReturn:
    print(f"::error title=mlia-gate::{message}")
    sys.exit(2)


def lock_files() -> list[Path]:
    known = {path.stem: path for path in sorted((ROOT / "requirements").glob("*.txt"))}
    base = known.pop("base")
    extras = set(re.findall(r"[^\s,]+", os.environ.get("MLIA_INPUT_EXTRAS", "")))
    if not extras <= known.keys():
        stop(f"The `extras` input names an unknown extra. Choose from: {', '.join(known)}.")
    return [base, *(known[extra] for extra in sorted(extras))]


def package_files() -> dict[Path, Path]:
    """The files that a wheel would hold, by their place in site-packages.

    Copying them spares downloading and running a build backend.
    """
    package = ROOT / "mlia_gate"
    files = {path.relative_to(ROOT): path for path in package.rglob("*")}
    # mlia_gate/templates is a symlink, or on Windows a text file in its place.
    files.pop(Path("mlia_gate/templates"), None)
    for path in (ROOT / "templates").rglob("*"):
        files["mlia_gate" / path.relative_to(ROOT)] = path
    return {
        place: path
        for place, path in sorted(files.items())
        if path.is_file() and "__pycache__" not in place.parts
    }


def digest() -> str:
    """Of all that the environment depends on. `hashFiles` cannot see an action's own files."""
    machine = (sys.executable, sys.version, sysconfig.get_platform(), os.environ.get("ImageOS"))  # noqa: SIM112
    total = hashlib.sha256(repr(machine).encode())
    for path in [*lock_files(), *package_files().values()]:
        total.update(hashlib.sha256(path.name.encode() + path.read_bytes()).digest())
    return total.hexdigest()[:20]


def place(folder: Path, part: str) -> Path:
    return Path(sysconfig.get_path(part, "venv", {"base": folder, "platbase": folder}))


def interpreter(folder: Path) -> Path:
    return place(folder, "scripts") / ("python.exe" if os.name == "nt" else "python")


def install(folder: Path) -> None:
    venv.create(folder, clear=True, symlinks=os.name != "nt")
    python, packages = interpreter(folder), place(folder, "purelib")
    pip = [sys.executable, "-I", "-m", "pip", "--python", str(python), "install", "--quiet"]
    pip += ["--require-hashes", "--only-binary=:all:", "--no-deps", "--no-compile", "--no-input"]
    pip += ["--disable-pip-version-check", "--no-warn-script-location"]
    if subprocess.run([*pip, *(f"--requirement={path}" for path in lock_files())]).returncode:
        stop("pip could not install the gate's dependencies. Its message is in the log.")
    for name, path in package_files().items():
        (packages / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, packages / name)
    # On all cores, which pip does not do, and without numpy's large test suite.
    compile_all = ["-m", "compileall", "-qq", "-j0", "-x", r"numpy[/\\](.*[/\\])?tests[/\\]"]
    subprocess.run([python, "-I", *compile_all, packages])


def main(step: str) -> None:
    if sys.version_info[:2] not in PYTHONS:
        stop("mlia-gate needs Python 3.11, 3.12 or 3.13. Set the `python-version` input.")
    key = f"mlia-gate-{digest()}"
    folder = Path(os.environ["RUNNER_TEMP"], key)
    finished = folder / "finished"
    if step == "plan":
        outputs = {"key": key, "folder": folder, "python": interpreter(folder)}
        with open(os.environ["GITHUB_OUTPUT"], "a", encoding="utf-8") as file:
            file.writelines(f"{name}={value}\n" for name, value in outputs.items())
    elif not (finished.exists() and interpreter(folder).exists()):
        install(folder)
        finished.touch()


if __name__ == "__main__":
    main(sys.argv[1])
