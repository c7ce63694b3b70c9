import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

pytest_plugins = ["browsers"]

ROOT = Path(__file__).parent.parent


def need(present, what):
    """Skip a test whose tool is missing. Where all tools are promised, fail it."""
    if not present:
        if os.environ.get("MLIA_GATE_TEST_ALL"):
            pytest.fail(f"{what} is missing")
        pytest.skip(f"needs {what}")


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path_factory):
    for name in list(os.environ):
        if name.startswith(("GITHUB_", "GIT_DIR", "GIT_INDEX")) or name in (
            "CI",
            "GITLAB_CI",
            "NO_COLOR",
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("MLIA_GATE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.invalid")


@pytest.fixture(scope="session")
def shared():
    """The folder that holds `corpus/`, `cases/` and `data/`."""
    need(os.environ.get("MLIA_GATE_CORPUS"), "MLIA_GATE_CORPUS")
    folder = Path(os.environ["MLIA_GATE_CORPUS"]).resolve()
    return folder if (folder / "corpus").is_dir() else folder.parent


@pytest.fixture(scope="session")
def releases_folder(tmp_path_factory):
    top = tmp_path_factory.getbasetemp()
    return (top.parent if "PYTEST_XDIST_WORKER" in os.environ else top) / "releases"


@pytest.fixture
def pinned(releases_folder, monkeypatch):
    """A function that installs a release of Vela, once for all tests, and returns its folder."""
    from mlia_gate.engines.vela import releases
    from mlia_gate.errors import GateError

    monkeypatch.setenv("MLIA_GATE_VELA_DIR", str(releases_folder))

    def install(release):
        if release < "4.2" and sys.version_info >= (3, 13):
            pytest.skip("needs Python 3.11 or 3.12")
        try:
            with monkeypatch.context() as patch:
                patch.setenv("PIP_RETRIES", "1")
                releases.ensure(release)
        except GateError as error:
            need(False, f"Vela {release} ({error})")
        return releases.folder(release)

    return install


class Project:
    """A folder in which the real command runs."""

    def __init__(self, path):
        self.path = path
        path.mkdir(parents=True, exist_ok=True)

    def write(self, name, content):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def policy(self, rules, models="*.tflite", targets=("ethos-u55-128",), top=""):
        head = f"models = {json.dumps([models])}\ntargets = {json.dumps(list(targets))}\n{top}"
        self.write("mlia-gate.toml", f"{head}\n[rules]\n{rules}\n")

    def run(self, *args, env=(), cwd=".", **options):
        done = subprocess.run(
            [sys.executable, "-m", "mlia_gate", *map(str, args)],
            cwd=self.path / cwd,
            env=os.environ | dict(env),
            capture_output=True,
            encoding="utf-8",
            **options,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert "bug in mlia-gate" not in done.stderr + done.stdout, done.stderr + done.stdout
        return done

    def check(self, *args, **options):
        done = self.run("check", *args, "--json", "-", **options)
        report = Checked(json.loads(done.stdout))
        assert done.returncode == {"pass": 0, "fail": 1, "error": 2}[report["verdict"]]
        return report

    def git(self, *args):
        command = ["git", "-c", "init.defaultBranch=main", *map(str, args)]
        done = subprocess.run(command, cwd=self.path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def commit(self):
        if not (self.path / ".git").exists():
            self.git("init")
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "-m", "change")
        return self.git("rev-parse", "HEAD")


class Checked(dict):
    """A JSON report, with ways to find things in it."""

    def checks(self, rule, model=None, target=None):
        return [
            check
            for result in self["results"]
            if model in (None, result["model"]) and target in (None, result["target"])
            for check in result["checks"]
            if check["rule"] == rule
        ]

    def check(self, rule, model=None, target=None):
        (check,) = self.checks(rule, model, target)
        return check

    def result(self, target="ethos-u55-128", model=None):
        (result,) = (
            result
            for result in self["results"]
            if result["target"] == target and model in (None, result["model"])
        )
        return result


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")
