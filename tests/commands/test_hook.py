"""The hook, under real git and real pre-commit."""

import os
import shutil
import subprocess
import sys

import pytest
import yaml
import zoo
from conftest import ROOT, Project

RULES = "no-new-cpu-ops = true\nmax-cpu-ops = 1"


def install_hook(project, **settings):
    """Use the project's own hook definition, but with this interpreter: nothing is installed."""
    hook = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())[0]
    entry = hook["entry"].replace("mlia-gate", f'"{sys.executable}" -m mlia_gate')
    hooks = [hook | {"language": "system", "entry": entry, "verbose": True}]
    config = {"repos": [{"repo": "local", "hooks": hooks}], **settings}
    project.write(".pre-commit-config.yaml", yaml.safe_dump(config))
    project.git("init")
    assert pre_commit(project, "install").returncode == 0


def pre_commit(project, *args):
    return run(project, sys.executable, "-m", "pre_commit", *args)


def run(project, *command):
    environment = os.environ | {"PRE_COMMIT_HOME": str(project.path.parent / "pre-commit")}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
    return subprocess.run(command, cwd=project.path, env=environment, **options)


def commit(project, *options):
    if not options:
        project.git("add", "-A")
    done = run(project, "git", "commit", "-m", "change", *options)
    return done.returncode == 0, done.stdout


@pytest.fixture
def repository(project):
    """With the policy in a subfolder, after a first commit that went through the hook."""
    install_hook(project)
    Project(project.path / "ml").policy(
        f'{RULES}\nop-resolver = "../fw/main.cc"', "models/*.tflite"
    )
    project.write("fw/main.cc", "ops.AddEthosU(); ops.AddConv2D();")
    project.write("ml/models/a.tflite", zoo.GOOD)
    project.write("ml/models/b.tflite", zoo.wide(8))
    passed, output = commit(project)
    assert passed, output
    assert "Passed: 2 models" in output
    return project


def test_a_regression_is_blocked_and_only_the_changed_model_is_checked(repository):
    repository.write("ml/models/a.tflite", zoo.REGRESSED)
    for options in (["--all"], []):
        passed, output = commit(repository, *options)
        assert not passed
        assert "CONV_2D conv2 (new)" in output
        assert "b.tflite" not in output


def test_what_is_staged_is_judged_and_not_what_is_on_the_disk(repository):
    repository.write("ml/models/a.tflite", zoo.REGRESSED)
    repository.git("add", "-A")
    repository.write("ml/models/a.tflite", zoo.GOOD)
    assert not commit(repository, "--quiet")[0]


def test_other_files_check_nothing_and_named_files_check_everything(repository):
    for name in ("README.md", "ml/notes.md", "ml/util.c", "tests/fixture.tflite"):
        repository.write(name, "text")
    passed, output = commit(repository)
    assert (passed, "model" in output.partition("[main")[0]) == (True, False)
    repository.write("fw/main.cc", "ops.AddConv2D();")
    passed, output = commit(repository)
    assert (passed, "2 of 2 models" in output) == (False, True)


def test_deleting_or_renaming_the_models_does_not_turn_the_gate_off(repository):
    shutil.rmtree(repository.path / "ml/models")
    assert "finds no model" in commit(repository, "--all")[1]
    repository.write("README.md", "text")
    assert "finds no model" in commit(repository)[1]
    repository.write("ml/elsewhere/a.tflite", zoo.GOOD)
    assert "finds no model" in commit(repository)[1]


def test_all_files_and_a_linked_worktree(repository, tmp_path):
    assert "Passed: 2 models" in pre_commit(repository, "run", "--all-files").stdout
    repository.git("worktree", "add", tmp_path / "linked")
    linked = Project(tmp_path / "linked")
    linked.write("ml/models/a.tflite", zoo.REGRESSED)
    passed, output = commit(linked, "--all")
    assert (passed, "newly on the CPU since HEAD" in output) == (False, True)


def test_a_model_is_affected_through_a_symlink_a_submodule_or_another_policy(project):
    for name in ("store/a.tflite", "models/zoo/b.tflite", "shared/c.tflite"):
        project.write(name, zoo.REGRESSED)
    (project.path / "models/a.tflite").symlink_to("../store/a.tflite")
    project.policy("max-cpu-ops = 0", "models/**/*.tflite")
    Project(project.path / "fw").policy("max-cpu-ops = 0", "../shared/*.tflite")
    project.commit()
    for path in ("store/a.tflite", "models/zoo", "shared/c.tflite"):
        assert "Failed: 1 check on 1 of 1 model" in project.run("hook", path).stdout


def test_a_model_is_judged_by_each_policy_beside_it_but_not_by_a_higher_one(project):
    for name in ("models/a.tflite", "lenient/b.tflite"):
        project.write(name, zoo.REGRESSED)
    project.policy(
        'max-cpu-ops = 0\n[[overrides]]\nmodels = "models"\nrules.max-cpu-ops = 1', "**/*.tflite"
    )
    Project(project.path / "lenient").policy("max-cpu-ops = 1")
    Project(project.path / "fw").policy("max-cpu-ops = 0", "../models/*.tflite")
    project.commit()
    assert [project.run("hook", f).returncode for f in ("models/a.tflite", "lenient/b.tflite")] == [
        1,
        0,
    ]


def test_what_a_commit_does_not_touch_does_not_block_it(project):
    project.write(".gitignore", "build/")
    project.write("mlia-gate.toml", 'models = ["build/*.tflite", "m/*"]\nrules.no-flex-ops = true')
    for name, content in {"a.tflite": zoo.GOOD, "b.keras": "broken", "main.cc": "int x;"}.items():
        project.write(f"m/{name}", content)
    project.commit()
    project.git("rm", "m/main.cc")
    project.write("new/z.tflite", zoo.GOOD)
    Project(project.path / "new").policy("max-cpu-ops = 0")
    done = project.run("hook", "m/a.tflite", "new/z.tflite")
    assert (done.returncode, "is not built" in done.stdout, "loosened" in done.stdout) == (
        0,
        True,
        False,
    )


def test_a_model_that_is_not_built_yet_is_still_part_of_the_policy(project):
    project.write(".gitignore", "build/")
    project.write("a.tflite", zoo.GOOD)
    override = '[[overrides]]\nmodels = "build/k.tflite"\nrules.same-io = true'
    policy = f'models = ["*.tflite", "build/k.tflite"]\nrules.no-flex-ops = true\n{override}'
    project.write("mlia-gate.toml", policy)
    project.commit()
    assert project.run("hook", "mlia-gate.toml").stdout.splitlines() == [
        "✓ a.tflite",
        "▲ `build/k.tflite` is not built, so it was not checked.",
        "Passed: 1 model, 2 checks",
    ]
    assert project.run("check").returncode == 2


def test_a_c_array_and_no_policy(project):
    project.write("m.tflite", zoo.REGRESSED)
    assert "built-in" in project.run("hook", "m.tflite", "README.md").stdout
    project.write("src/model.cc", zoo.as_c_array(zoo.REGRESSED))
    project.policy("max-cpu-ops = 0", "src/**")
    done = project.run("hook", "src/model.cc")
    assert (done.returncode, "max-cpu-ops" in done.stdout) == (1, True)
    project.write("src/model.cc", "// the array is gone")
    assert project.run("hook", "src/model.cc").returncode == 2


def test_the_manifest_is_valid(project):
    assert pre_commit(project, "validate-manifest", ROOT / ".pre-commit-hooks.yaml").returncode == 0


def test_the_hook_installs_from_this_repository_and_blocks_a_commit(project, shared):
    """This one downloads the dependencies, so it only runs with the corpus."""
    project.policy("no-new-cpu-ops = true")
    project.write("m.tflite", (shared / "cases/base_int8.tflite").read_bytes())
    revision = Project(ROOT).git("rev-parse", "HEAD")
    python = f"python{sys.version_info.major}.{sys.version_info.minor}"
    hooks = [{"id": "mlia-gate", "language_version": python}]
    config = {"repos": [{"repo": ROOT.as_uri(), "rev": revision, "hooks": hooks}]}
    project.write(".pre-commit-config.yaml", yaml.safe_dump(config))
    project.commit()
    pre_commit(project, "install")
    project.write("m.tflite", (shared / "cases/head_regressed_int8.tflite").read_bytes())
    passed, output = commit(project)
    assert (passed, "CONV_2D net/down (new)" in output) == (False, True), output
    (environment,) = (project.path.parent / "pre-commit").glob("repo*/py_env-*")
    size = sum(path.lstat().st_size for path in environment.rglob("*"))
    assert size < 240 << 20, "pre-commit.ci allows 250 MiB"


@pytest.fixture
def branches(project):
    """On `topic`, with the hook installed, while `main` has accepted a regression."""
    project.policy("no-new-cpu-ops = true")
    project.write("m.tflite", zoo.GOOD)
    install_hook(project)
    assert commit(project)[0]
    project.git("branch", "topic")
    project.write("m.tflite", zoo.REGRESSED)
    project.write("notes.txt", "theirs")
    assert commit(project, "--no-verify", "--all")[0]
    project.git("switch", "topic")
    project.write("README.md", "text")
    assert commit(project)[0]
    assert pre_commit(project, "install", "-t", "pre-merge-commit").returncode == 0
    return project


def test_an_automatic_merge_brings_what_main_has_accepted(branches):
    done = run(branches, "git", "merge", "--no-edit", "main")
    assert (done.returncode, "Passed: 1 model" in done.stdout) == (0, True), done.stdout


def test_a_merge_that_is_finished_by_hand_may_bring_that_and_no_more(branches):
    branches.git("merge", "--no-commit", "main")
    branches.write("m.tflite", zoo.classifier(4, seed=1))
    assert not commit(branches)[0]
    branches.write("m.tflite", zoo.REGRESSED)
    assert commit(branches)[0]


def test_a_merge_still_has_to_meet_the_rules_that_need_no_base(branches):
    branches.policy("no-new-cpu-ops = true\nmax-cpu-ops = 0")
    assert commit(branches)[0]
    assert "max-cpu-ops" in run(branches, "git", "merge", "--no-edit", "main").stdout


def test_a_range_of_commits_is_compared_with_its_merge_base(branches):
    def span(start, end):
        return pre_commit(branches, "run", "--from-ref", start, "--to-ref", end)

    branches.git("branch", "clean")
    branches.write("m.tflite", zoo.classifier(4, seed=1))
    assert commit(branches, "--no-verify", "--all")[0]
    done = span("main", "HEAD")  # whose tip has the same regression
    assert (done.returncode, "newly on the CPU" in done.stdout) == (1, True), done.stdout
    branches.git("switch", "clean")
    assert span("main", "HEAD").returncode == 0
    assert "Check it out" in span("main", "topic").stdout


def test_a_push_is_compared_with_what_the_remote_has(branches, tmp_path):
    branches.git("init", "--bare", tmp_path / "remote.git")
    branches.git("remote", "add", "origin", tmp_path / "remote.git")
    branches.git("push", "origin", "topic")
    assert pre_commit(branches, "install", "-t", "pre-push").returncode == 0
    branches.write("m.tflite", zoo.REGRESSED)
    assert commit(branches, "--no-verify", "--all")[0]
    done = run(branches, "git", "push", "origin", "topic")
    assert (done.returncode, "newly on the CPU" in done.stdout) == (1, True), done.stdout


def test_a_push_may_merge_in_only_what_a_remote_has(branches, tmp_path):
    branches.git("init", "--bare", tmp_path / "remote.git")
    branches.git("remote", "add", "origin", tmp_path / "remote.git")
    branches.git("push", "origin", "topic")
    assert pre_commit(branches, "install", "-t", "pre-push").returncode == 0
    branches.git("merge", "--no-verify", "--no-edit", "main")
    done = run(branches, "git", "push", "origin", "topic")
    assert (done.returncode, "newly on the CPU" in done.stdout) == (1, True), done.stdout
    branches.git("push", "--no-verify", "origin", "main:release")
    assert run(branches, "git", "push", "origin", "topic").returncode == 0


@pytest.mark.parametrize("ignored", [False, True])
def test_an_untracked_model_is_no_part_of_the_commit(repository, ignored):
    repository.write(".git/info/exclude", "scratch*" if ignored else "")
    repository.write("ml/models/scratch.tflite", "not even a model")
    repository.git("rm", "ml/models/b.tflite")
    passed, output = commit(repository, "--quiet")
    assert (passed, "scratch" in output) == (True, False), output
    repository.write("fw/main.cc", "ops.AddEthosU();")
    passed, output = commit(repository, "--all")
    assert (passed, "Passed: 1 model" in output) == (True, True), output


def test_an_untracked_model_does_not_hide_that_the_last_one_was_deleted(repository):
    repository.write("ml/models/scratch.tflite", zoo.GOOD)
    repository.git("rm", "ml/models/a.tflite", "ml/models/b.tflite")
    passed, output = commit(repository, "--quiet")
    assert (passed, "finds no model" in output) == (False, True), output


def test_a_range_may_merge_in_what_another_branch_has_accepted(project):
    project.policy("no-new-cpu-ops = true")
    project.write("m.tflite", zoo.GOOD)
    start = project.commit()
    project.write("m.tflite", zoo.REGRESSED)
    project.commit()
    project.git("checkout", "-b", "topic", start)
    project.git("merge", "--no-ff", "main")
    span = {"PRE_COMMIT_FROM_REF": start, "PRE_COMMIT_TO_REF": "topic"}
    assert project.run("hook", "m.tflite", env=span).returncode == 0
    assert project.run("hook", "m.tflite", env=span | {"PRE_COMMIT_TO_REF": "main"}).returncode == 1


def test_a_range_is_not_judged_by_a_generated_file_that_is_only_staged(project):
    project.policy("no-flex-ops = true", "*")
    project.write("m.tflite", zoo.GOOD), project.write("m.cc", zoo.as_c_array(zoo.GOOD))
    start = project.commit()
    project.write("m.tflite", zoo.REGRESSED)
    span = {"PRE_COMMIT_FROM_REF": start, "PRE_COMMIT_TO_REF": project.commit()}
    project.write("m.cc", zoo.as_c_array(zoo.REGRESSED))
    assert "`m.cc` is not as" in project.run("hook", "m.tflite", env=span).stderr


def test_a_model_that_pre_commit_excludes_is_taken_from_git(project):
    install_hook(project, exclude="^models/")
    project.policy("max-cpu-ops = 0", "models/*"), project.write("models/m.tflite", zoo.GOOD)
    assert commit(project)[0]
    project.write("models/m.tflite", zoo.REGRESSED)
    assert "max-cpu-ops" in commit(project, "--all")[1]


@pytest.mark.parametrize("name", ["-notes.txt", "-h", "--policy=x"])
def test_a_file_whose_name_looks_like_an_option(repository, name):
    repository.write(name, "text")
    assert commit(repository)[0]
    repository.write(name, "more"), repository.write("ml/models/a.tflite", zoo.REGRESSED)
    assert "newly on the CPU" in commit(repository)[1]


def test_without_pre_commit_a_file_must_be_as_it_is_staged(repository):
    repository.write("ml/models/a.tflite", zoo.REGRESSED), repository.git("add", "-A")
    repository.write("ml/models/a.tflite", zoo.GOOD)
    assert "`ml/models/a.tflite` is not as it is staged" in repository.run("hook").stderr


def test_a_header_that_one_commit_leaves_out_of_several_staged_files(repository):
    repository.write("fw/main.cc", '#include "ops.h"\nops.AddEthosU();')
    repository.write("fw/ops.h", ""), repository.git("add", "-A")
    passed, output = commit(repository, "fw/main.cc")
    assert (passed, "`fw/ops.h` is not in this commit" in output) == (False, True), output
    assert commit(repository)[0]


def test_an_untracked_policy_hides_no_higher_one(project):
    project.policy("max-cpu-ops = 0", "**/*.tflite"), project.write("lab/m.tflite", zoo.GOOD)
    project.commit()
    project.write("lab/m.tflite", zoo.REGRESSED)
    Project(project.path / "lab").policy("max-cpu-ops = 9")
    assert project.run("hook", "lab/m.tflite").returncode == 1


@pytest.mark.parametrize("knows_the_default_branch", [True, False])
def test_a_push_after_a_rebase_may_bring_what_main_has(
    branches, tmp_path, knows_the_default_branch
):
    branches.git("init", "--bare", tmp_path / "remote.git")
    branches.git("remote", "add", "origin", tmp_path / "remote.git")
    branches.git("push", "origin", "main", "topic")
    if knows_the_default_branch:
        branches.git("remote", "set-head", "origin", "main")
    assert pre_commit(branches, "install", "-t", "pre-push").returncode == 0
    branches.git("rebase", "main")
    span = pre_commit(branches, "run", "--from-ref", "origin/topic", "--to-ref", "HEAD")
    assert span.returncode == 1, "only a push gets this"
    branches.write("m.tflite", zoo.classifier(4, seed=1))
    assert commit(branches, "--no-verify", "--all")[0]
    assert "newly on the CPU" in run(branches, "git", "push", "--force", "origin", "topic").stdout
    branches.git("reset", "--hard", "HEAD~")
    done = run(branches, "git", "push", "--force", "origin", "topic")
    assert (done.returncode, "Passed: 1 model" in done.stdout) == (0, True), done.stdout
