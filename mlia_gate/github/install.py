"""Install the gate for the Action, in an environment of its own that a cache can hold.

This runs as a script before anything is installed, so it uses only the standard library.

    install.py plan             name the environment's folder and cache key, as step outputs
    install.py install          make the environment, unless it is there
    install.py plan-extras      the same for the engines that the policy needs, in another folder
    install.py install-extras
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
BASE = ROOT / "requirements" / "base.txt"
PYTHONS = ((3, 11), (3, 12), (3, 13))


def stop(message: str) -> NoReturn:
    print(f"::error title=mlia-gate::{message}")
    sys.exit(2)


def extras() -> list[Path]:
    """Only a lock file of ours can be named, whatever the policy or the input says."""
    known = {path.stem: path for path in sorted(BASE.parent.glob("*.txt")) if path != BASE}
    wanted = set(re.findall(r"[^\s,]+", os.environ.get("MLIA_EXTRAS", "")))
    if not wanted <= known.keys():
        stop(f"The `extras` input names an unknown extra. Choose from: {', '.join(known)}.")
    return [known[extra] for extra in sorted(wanted)]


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


def digest(files: list[Path]) -> str:
    """Of all that an install depends on. `hashFiles` cannot see an action's own files."""
    machine = (sys.executable, sys.version, sysconfig.get_platform(), os.environ.get("ImageOS"))  # noqa: SIM112
    total = hashlib.sha256(repr(machine).encode())
    for path in files:
        total.update(hashlib.sha256(path.name.encode() + path.read_bytes()).digest())
    return total.hexdigest()[:20]


def place(folder: Path, part: str) -> Path:
    return Path(sysconfig.get_path(part, "venv", {"base": folder, "platbase": folder}))


def interpreter(folder: Path) -> Path:
    return place(folder, "scripts") / ("python.exe" if os.name == "nt" else "python")


def install(folder: Path, locks: list[Path], with_gate: bool) -> None:
    venv.create(folder, clear=True, symlinks=os.name != "nt")
    python, packages = interpreter(folder), place(folder, "purelib")
    pip = [sys.executable, "-I", "-m", "pip", "--python", str(python), "install", "--quiet"]
    pip += ["--require-hashes", "--only-binary=:all:", "--no-deps", "--no-compile", "--no-input"]
    pip += ["--disable-pip-version-check", "--no-warn-script-location"]
    if subprocess.run([*pip, *(f"--requirement={path}" for path in locks)]).returncode:
        stop("pip could not install the gate's dependencies. Its message is in the log.")
    for name, path in package_files().items() if with_gate else ():
        (packages / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, packages / name)
    # On all cores, which pip does not do, and without numpy's large test suite.
    compile_all = ["-m", "compileall", "-qq", "-j0", "-x", r"numpy[/\\](.*[/\\])?tests[/\\]"]
    subprocess.run([python, "-I", *compile_all, packages])


def main(step: str) -> None:
    if sys.version_info[:2] not in PYTHONS:
        stop("mlia-gate needs Python 3.11, 3.12 or 3.13. Set the `python-version` input.")
    gate = Path(os.environ["RUNNER_TEMP"], f"mlia-gate-{digest([BASE, *package_files().values()])}")
    is_gate = not step.endswith("extras")
    locks = [BASE] if is_gate else extras()
    folder = gate if is_gate else gate.with_name(f"engines-{digest(locks)}")
    if step.startswith("plan"):
        outputs = {
            "key": folder.name if locks else "",
            "folder": folder,
            "python": interpreter(folder),
        }
        with open(os.environ["GITHUB_OUTPUT"], "a", encoding="utf-8") as file:
            file.writelines(f"{name}={value}\n" for name, value in outputs.items())
        return
    finished = folder / "finished"
    if not (finished.exists() and interpreter(folder).exists()):
        install(folder, locks, with_gate=is_gate)
        finished.touch()
    if not is_gate:
        link = place(gate, "purelib") / "engines.pth"
        link.write_text(f"{place(folder, 'purelib')}\n", encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1])
