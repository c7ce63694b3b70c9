"""What lies on the disk beside a commit neither excuses it nor blocks it."""

import programs
import pytest
import zoo
from conftest import Project
from planning import override

ON_THE_NPU = "max-cpu-ops = 0"
ARENA = 'max-arena = {{ from = "main.cc", name = "kArena"{} }}'
RETRAINED = zoo.classifier(seed=7)


def committed(project, rules, files, models="*.tflite"):
    project.policy(rules, models)
    for name, content in files.items():
        project.write(name, content)
    project.commit()


def hook(project, staged=None, **options):
    for name, content in (staged or {}).items():
        project.write(name, content)
        project.git("add", "--force", name)
    done = project.run("hook", **options)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize("ignore", [{".gitignore": "gen/"}, {"gen/.gitignore": "*\n!.gitignore"}])
def test_a_header_that_a_built_folder_lacks_excuses_no_error(project, ignore):
    code = (
        '#include "sdk/driver.h"\n#include "size.h"\n#ifndef SMALL\nconst int kArena = N;\n#endif'
    )
    files = {"a.tflite": zoo.GOOD, "main.cc": code, "gen/size.h": "#define N 99999"}
    committed(project, ARENA.format(', include-dirs = "gen", defines = []'), files | ignore)
    assert project.check()["verdict"] == "pass"
    assert hook(project, {"main.cc": code.replace("kArena", "kOther")})[0] == 2


def test_a_default_does_not_stand_in_for_a_header_that_is_not_built(project):
    code = '#include "size.h"\n#ifndef N\n#define N 99999\n#endif\nconst int kArena = N;'
    files = {"a.tflite": zoo.GOOD, "main.cc": code, ".gitignore": "size.h"}
    committed(project, ARENA.format(", defines = []"), files)
    check = project.check().check("max-arena")
    assert (check["status"], "`size.h` is not built" in check["message"]) == ("error", True)
    code, output = hook(project, {"a.tflite": RETRAINED})
    assert (code, "`size.h` is not built" in output) == (0, True)


def test_weights_that_are_there_and_wrong_are_not_waiting_for_a_build(project):
    files = {"p.ptd": programs.weights("old"), ".gitignore": "*.ptd"}
    committed(project, "no-flex-ops = true", files, "*.pte")
    code, output = hook(project, {"p.pte": programs.exported(external="new")})
    assert (code, "no `.ptd` beside it has" in output) == (2, True)


@pytest.mark.parametrize("target", ["board", "gen/board.toml"])
def test_a_board_that_is_not_built_skips_only_its_own_models(project, target):
    board = '\n[profiles.board]\naccelerator = "ethos-u55-128"\nvela-config = "gen/board.ini"\n'
    rules = ON_THE_NPU + override("b.tflite", f'targets = "{target}"') + board
    committed(project, rules, {"a.tflite": zoo.GOOD, "b.tflite": RETRAINED, ".gitignore": "gen/"})
    code, output = hook(project, {"b.tflite": zoo.REGRESSED})
    assert (code, "is not built, so `b.tflite` was not checked" in output) == (0, True), output
    code, output = hook(project, {"a.tflite": zoo.REGRESSED})
    assert (code, "✗ a.tflite" in output, "✗ b.tflite" in output) == (1, True, False)


def test_a_pattern_that_the_commit_empties_is_not_waiting_for_a_build(project):
    committed(project, ON_THE_NPU, {".gitignore": "*.tflite"}, "models/*.tflite")
    assert hook(project, {"models/a.tflite": zoo.GOOD})[0] == 0
    project.commit()
    policy = (project.path / "mlia-gate.toml").read_text()
    assert hook(project, {"mlia-gate.toml": policy.replace("models/", "modles/")})[0] == 2
    project.git("reset", "--hard"), project.git("rm", "models/a.tflite")
    assert hook(project)[0] == 2


def test_a_pattern_whose_only_model_is_not_added_names_it(project):
    project.policy(ON_THE_NPU)
    project.git("init"), project.git("add", "-A"), project.write("a.tflite", zoo.GOOD)
    code, output = hook(project)
    assert (code, "`a.tflite` is not in this commit" in output) == (2, True)


@pytest.mark.parametrize("untracked", ["models", "middle"])
def test_each_symlink_on_the_way_to_a_model_must_be_added(project, untracked):
    project.policy(ON_THE_NPU, "models/a.tflite"), project.write("real.bin", zoo.GOOD)
    (project.path / "v1").mkdir()
    for link, target in {"models": "v1", "v1/a.tflite": "../middle", "middle": "real.bin"}.items():
        (project.path / link).symlink_to(target)
    project.git("init"), project.git("add", "-A")
    assert hook(project)[0] == 0
    project.git("rm", "--cached", untracked)
    code, output = hook(project)
    assert (code, f"`{untracked}` is not in this commit" in output) == (2, True), output


def test_an_include_folder_must_be_added(project):
    files = {"a.tflite": zoo.GOOD, "main.cc": "const int kArena = 99999;"}
    committed(project, ARENA.format(', include-dirs = "inc"'), files)
    project.write("inc/unused.h", "")
    code, output = hook(project, {"a.tflite": RETRAINED})
    assert (code, "`inc/unused.h` is not in this commit" in output) == (2, True)


def test_untracked_files_that_nothing_needs_block_no_commit(project):
    code = '#include "board.h"\n#ifndef SMALL\nconst int kArena = 99999;\n#endif'
    committed(project, ARENA.format(", defines = []"), {"a.tflite": zoo.GOOD, "main.cc": code})
    project.write("scratch/board.h", "#define SMALL")
    project.write("b.tflite.dvc", "outs: []")
    policy = (project.path / "mlia-gate.toml").read_text()
    code, output = hook(project, {"mlia-gate.toml": policy + "# edited"})
    assert (code, "Passed: 1 model" in output) == (0, True), output


def test_a_policy_that_only_the_pushed_branch_has_is_not_passed_over(project):
    committed(project, ON_THE_NPU, {"a.tflite": zoo.GOOD})
    project.git("checkout", "-b", "feature")
    committed(project, ON_THE_NPU, {"pyproject.toml": "[project]"})
    Project(project.path / "sub").policy(ON_THE_NPU), project.write("sub/x.tflite", zoo.REGRESSED)
    project.commit(), project.git("checkout", "main")

    def push(commit):
        return hook(project, env={"PRE_COMMIT_FROM_REF": "main", "PRE_COMMIT_TO_REF": commit})

    assert push("feature~") == (0, "")
    code, output = push("feature")
    assert (code, "`sub/mlia-gate.toml` is not as `feature` has it" in output) == (2, True)


@pytest.fixture
def submodule(project, tmp_path):
    """Its last commit has a header that is too small, and the project is on the one before."""
    inner = Project(tmp_path / "inner")
    inner.write("z.tflite", zoo.GOOD), inner.write("size.h", "#define N 99999"), inner.commit()
    inner.write("size.h", "#define N 1"), inner.commit()
    project.git("init")
    project.git("-c", "protocol.file.allow=always", "submodule", "add", inner.path, "ext")
    project.git("-C", "ext", "checkout", "main~")
    code = '#include "ext/size.h"\nconst int kArena = N;'
    committed(project, ARENA.format(""), {"a.tflite": RETRAINED, "main.cc": code}, "**/*.tflite")
    return Project(project.path / "ext")


def test_a_submodule_must_be_as_it_is_staged(project, submodule):
    submodule.git("checkout", "main"), project.git("add", "ext")
    assert hook(project)[0] == 1
    submodule.write("size.h", "#define N 99999")
    code, output = hook(project)
    assert (code, "`ext/size.h` is not as it is staged" in output) == (2, True)
    submodule.git("checkout", "--force", "main~")
    code, output = hook(project)
    assert (code, "`ext` is not as it is staged" in output) == (2, True)


def test_an_untracked_model_in_a_submodule_is_not_judged(project, submodule):
    submodule.write("scratch.tflite", b"torn")
    policy = (project.path / "mlia-gate.toml").read_text()
    code, output = hook(project, {"mlia-gate.toml": policy + "# edited"})
    assert (code, "Passed: 2 models" in output) == (0, True), output


def test_a_header_in_a_submodule_that_is_not_checked_out_says_so(project, submodule):
    project.git("submodule", "deinit", "--all")
    message = project.check("a.tflite").check("max-arena")["message"]
    assert "`ext` is not checked out. Run `git submodule update --init`." in message
