"""mlia-gate init"""

import argparse
import importlib.metadata
import json
import os
import re
import sys

from mlia_gate.advise.first_policy import writing
from mlia_gate.cli import output
from mlia_gate.data.options import Options
from mlia_gate.data.units import quoted
from mlia_gate.errors import GateError
from mlia_gate.policy import load
from mlia_gate.report import terminal, text
from mlia_gate.report.plain import for_log
from mlia_gate.system import git
from mlia_gate.system.files import (
    relative,
    repository_root,
    text_of,
    working_folder,
    write_atomically,
)

_NEXT_STEPS = """\
Save this as .github/workflows/mlia-gate.yml, and mark the job as required:

name: Models
on:
  pull_request:
  merge_group:
  push:
    branches: [{branch}]
permissions:
  contents: read
  pull-requests: write
jobs:
  mlia-gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false{build}
      - uses: {action}@{revision}{inputs}

Add this to .pre-commit-config.yaml, and run `pre-commit install`:

repos:
  - repo: {url}
    rev: {revision}
    hooks:
      - id: {hook}
        language_version: python{python}
"""
_BUILD = """
      # Build your models here, since git does not hold them. To compare them with the base,
      # build those of the base too, and give that folder to the next step as `base-dir`."""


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
        first = writing.write(folder, options)
    write_atomically(path, first.text.encode())
    report = first.report
    print(_next_steps(folder, "tensorflow" in report.engines, first.needs_a_build))
    if report.verdict != "pass":
        print(terminal.render(report))
    lines = [f"Wrote mlia-gate.toml. {text.headline(report)}", ""]
    lines += [*first.notes, ""] if first.notes else []
    print("\n".join(map(for_log, (*lines, *first.table))))
    return report.exit_code


def _next_steps(folder: str, tensorflow: bool, needs_a_build: bool) -> str:
    here = relative(folder, repository_root(folder) or folder)
    inputs = [] if here == "." else [f"working-directory: {quoted(here)}"]
    url, revision = _origin()
    github = re.fullmatch(r".*github\.com[/:](.+?)(\.git)?/?", url)
    steps = _NEXT_STEPS.format(
        action=github[1] if github else "OWNER/mlia-gate",
        revision=revision,
        branch=_default_branch(folder),
        build=_BUILD if needs_a_build else "",
        inputs="\n          ".join(["\n        with:", *inputs]) if inputs else "",
        url=url,
        hook="mlia-gate-tensorflow" if tensorflow else "mlia-gate",
        python=f"{sys.version_info.major}.{sys.version_info.minor}",
    )
    blanks = " and ".join(word for word in ("OWNER", "COMMIT") if word in steps)
    if blanks:
        steps += f"\nFill in {blanks} from the mlia-gate repository that you use.\n"
    return steps


def _default_branch(folder: str) -> str:
    """Return the remote's default branch or else the current one, as YAML."""
    for ref in ("refs/remotes/origin/HEAD", "HEAD") if repository_root(folder) else ():
        command = ("symbolic-ref", "--quiet", ref)
        full_name = text_of(git.run(folder, *command, accept=(0, 1, 128))).strip()
        if name := re.sub(r"^refs/(heads|remotes/origin)/", "", full_name):
            return name if name in ("main", "master") else quoted(name)
    return "main"


def _origin() -> tuple[str, str]:
    """Return the git URL and the commit that this copy came from, if pip recorded them."""
    try:
        record = importlib.metadata.distribution("mlia-gate").read_text("direct_url.json")
        origin = json.loads(record or "{}")
        return origin["url"], origin["vcs_info"]["commit_id"]
    except (importlib.metadata.PackageNotFoundError, KeyError):
        return "https://github.com/OWNER/mlia-gate", "COMMIT"
