"""Time each repository of `scenarios.py` through the command, the hook, the Action and the API."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

from timing import Work

COLUMNS = ["Command", "Cached", "Hook", "Action", "API"]
# What a step of the Action finds on a runner. Its folder goes when the cache does.
RUNNER = (
    'mkdir -p "$XDG_CACHE_HOME"; export RUNNER_TEMP=$XDG_CACHE_HOME '
    "GITHUB_OUTPUT=$XDG_CACHE_HOME/output GITHUB_STEP_SUMMARY=/dev/null"
)
_API = "import mlia_gate; assert mlia_gate.check(base='HEAD').verdict == 'pass'"


def rows(top: Path, programs: Path) -> Iterator[tuple[str, list[Work]]]:
    gate = programs / "mlia-gate"
    action = f"{RUNNER}; MLIA_FETCHED_BASE=HEAD {gate} action check; grep -qx pass $GITHUB_OUTPUT"
    for name, folder in json.loads((top / "index.json").read_text()).items():
        place, check = top / folder, [gate, "check", "--base", "HEAD"]
        staged = ["git", "diff", "--cached", "--name-only", "--no-renames", "--diff-filter=AM"]
        changed = subprocess.check_output(staged, cwd=place, text=True).split()
        works = [
            Work([check], place),
            Work([check], place, cached=True),
            Work([[gate, "hook", *changed]], place),
            Work([["sh", "-c", action]], place),
            Work([[programs / "python", "-c", _API]], place),
        ]
        yield name, works
