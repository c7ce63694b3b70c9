"""mlia-gate init"""

import argparse
import importlib.metadata
import json
import os
import re
import sys

from msgspec.structs import replace

from mlia_gate import checking
from mlia_gate.advise import first_policy
from mlia_gate.cli import output
from mlia_gate.data.options import Options
from mlia_gate.data.units import quoted
from mlia_gate.errors import GateError
from mlia_gate.policy import load
from mlia_gate.report import terminal
from mlia_gate.system.files import relative, repository_root, working_folder, write_atomically

_NEXT_STEPS = """
Wrote mlia-gate.toml. Read it: each budget is what the model needs today.

Save this as .github/workflows/mlia-gate.yml, and mark the job as required:

name: Models
on:
  pull_request:
  merge_group:
  push:
    branches: [main]
permissions:
  contents: read
  pull-requests: write
jobs:
  mlia-gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: {action}@{revision}{inputs}

Add this to .pre-commit-config.yaml, and run `pre-commit install`:

repos:
  - repo: {url}
    rev: {revision}
    hooks:
      - id: {hook}
        language_version: python{python}
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    help_text = "repeat it for several; by default, what the repository compiles for"
    parser.add_argument("--target", action="append", default=[], metavar="NAME", help=help_text)
    output.add_work_arguments(parser)


def run(args: argparse.Namespace) -> int:
    folder = working_folder()
    path, pyproject = (os.path.join(folder, name) for name in load.FILE_NAMES)
    if os.path.lexists(path) or load.at(pyproject):
        name = os.path.basename(path if os.path.lexists(path) else pyproject)
        raise GateError(
            f"`{name}` holds a policy, and `init` overwrites nothing. Edit or remove it."
        )
    with output.progress_line() as progress:
        options = Options(
            targets=args.target, cache=not args.no_cache, jobs=args.jobs, progress=progress
        )
        text, found, doubts = first_policy.write(folder, options)
        write_atomically(path, text.encode())
        report = checking.check(load.named(path), replace(options, targets=()))
    report = replace(report, notes=tuple(found), warnings=(*report.warnings, *doubts))
    sys.stdout.write(terminal.render(report))
    print(_next_steps(folder, tensorflow="tensorflow" in report.engines))
    return report.exit_code


def _next_steps(folder: str, tensorflow: bool) -> str:
    here = relative(folder, repository_root(folder) or folder)
    inputs = [] if here == "." else [f"working-directory: {quoted(here)}"]
    url, revision = _origin()
    github = re.fullmatch(r".*github\.com[/:](.+?)(\.git)?/?", url)
    steps = _NEXT_STEPS.format(
        action=github[1] if github else "OWNER/mlia-gate",
        revision=revision,
        inputs="\n          ".join(["\n        with:", *inputs]) if inputs else "",
        url=url,
        hook="mlia-gate-tensorflow" if tensorflow else "mlia-gate",
        python=f"{sys.version_info.major}.{sys.version_info.minor}",
    )
    blanks = " and ".join(word for word in ("OWNER", "COMMIT") if word in steps)
    return steps + (
        f"\nFill in {blanks} from the mlia-gate repository that you use." if blanks else ""
    )


def _origin() -> tuple[str, str]:
    """Return the git URL and the commit that this copy came from, if pip recorded them."""
    try:
        record = importlib.metadata.distribution("mlia-gate").read_text("direct_url.json")
        origin = json.loads(record or "{}")
        return origin["url"], origin["vcs_info"]["commit_id"]
    except (importlib.metadata.PackageNotFoundError, KeyError):
        return "https://github.com/OWNER/mlia-gate", "COMMIT"
