"""The hook's verdict is that of `check` on what the commit will hold."""

import io
import shutil

import numpy as np
import programs
import pytest
import zoo
from conftest import Project
from hypothesis import given, settings
from hypothesis import strategies as st
from planning import override
from snippets import INI

array = zoo.as_c_array
WIDE, CHAINED = zoo.wide(8), zoo.chain(["RELU"])
POLICY = (
    """models = ["models/**", "src/*", "programs/*.pte", "linked/*.tflite", "last/*.tflite"]
targets = ["board"]

[profiles.board]
accelerator = "ethos-u55-128"
vela-config = "boards/vela.ini"
system-config = "Doorbell"
memory-mode = "Shared"

[rules]
no-new-cpu-ops = true
max-arena = { from = "fw/main.cc", name = "kArena", include-dirs = ["fw/inc"] }

[[totals]]
name = "pair"
models = ["models/pair/*"]
max-flash = { from = "fw/flash.json", name = "slot" }
"""
    + override("models/kws*", 'rules.op-resolver = "fw/ops.cc"', 'rules.max-npu-latency = "1 s"')
    + override("models/kws_vela.tflite", 'targets = "ethos-u55-128"')
    + override("models/kws.tflite", 'targets = "ethos-u55-128"')
    + override("src/*", 'targets = "cortex-m"', "rules.max-flash-growth = 0")
    + override("programs/*", 'rules.executorch-kernels = "programs/ops.yaml"')
    + override("programs/*", "rules.max-flash-growth = 0")
)
LENGTH = "#define G_MODEL_LEN {}"


def files(compiled):
    """Return each file of a repository that passes, with contents that make it fail, if any do."""
    kernels = f"- op: {programs.QUANTIZE}\n- op: {programs.DEQUANTIZE}\n"
    return {
        "mlia-gate.toml": (POLICY, POLICY.replace('"1 s"', '"1 us"')),
        "boards/vela.ini": (INI, INI.replace("Doorbell", "Other")),
        "README.md": ("text", None),
        "models/kws.tflite": (zoo.GOOD, zoo.classifier(seed=7)),
        "models/kws_vela.tflite": (compiled, zoo.GOOD),
        "models/kws.onnx": ("exported beside it", None),
        "models/pair/a.tflite": (zoo.chain(["RELU6"]), zoo.wide(8, 64)),
        "models/pair/b.tflite": (zoo.chain(["TANH"]), zoo.chain(["FLOOR"])),
        "models/wide.tflite": (WIDE, zoo.wide(8, 16)),
        "src/model.cc": ('#include "model.h"\n' + array(WIDE), "// the array is gone"),
        "src/model.h": ('#include "sizes.h"', LENGTH.format(1)),
        "src/sizes.h": (LENGTH.format(len(WIDE)), LENGTH.format(1)),
        "src/takes.c": ('INCBIN(net, "blobs/net.tflite.bin");', 'INCBIN(net, "gone.tflite");'),
        "blobs/net.tflite.bin": (CHAINED, zoo.chain(["RELU", "RELU"])),
        "store/real.bin": (zoo.chain(["LOGISTIC"]), zoo.chain(["CEIL"])),
        "last/only.tflite": (zoo.chain(["RELU", "TANH"]), b"torn"),
        "programs/net.pte": (programs.exported(external="key"), programs.exported(external="x")),
        "programs/net.ptd": (programs.weights("key"), programs.weights("key") + bytes(16)),
        "programs/ops.yaml": (kernels, "- op: add.out"),
        "fw/main.cc": ('#include "board.h"\nconst int kArena = ARENA;', "const int kArena = 1;"),
        "fw/inc/board.h": ('#include "deep/memory.h"', "#define ARENA 1"),
        "fw/inc/deep/memory.h": ("#define ARENA 999999", "#define ARENA 1"),
        "fw/ops.cc": ("ops.AddEthosU();", "ops.AddConv2D();"),
        "fw/flash.json": ('{"slot": 9000}', '{"slot": 1}'),
        "fw/unrelated.h": ("#define ARENA 1", None),
    }


NAMES = list(files(b""))
CHANGES = ("spoil", "delete", "untrack", "rename")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("original"))
    project.files = files(zoo.vela(zoo.GOOD, tmp_path_factory.mktemp("vela"))[0])
    for name, (content, _) in project.files.items():
        project.write(name, content)
    (project.path / "linked").mkdir()
    (project.path / "linked/m.tflite").symlink_to("../store/real.bin")
    project.git("init"), project.git("add", "-A")
    project.git("-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-m1")
    project.env = {"MLIA_GATE_CACHE_DIR": str(tmp_path_factory.mktemp("cache"))}
    assert project.check("--base", "HEAD", env=project.env)["verdict"] == "pass"
    return project


def exit_codes(original, folder, changes):
    """Stage these changes. Return the exit codes of the hook, and of `check` in a fresh clone."""
    project = Project(shutil.copytree(original.path, folder / "work", symlinks=True))
    for name, change in changes.items():
        if change == "spoil":
            project.write(name, original.files[name][1] or "other text")
            project.git("add", name)
        elif change == "rename":
            project.git("mv", name, "_v2.".join(name.rsplit(".", 1)))
        else:
            project.git("rm", name, *["--cached"] * (change == "untrack"))
    hook = project.run("hook", env=original.env)
    project.git("commit", "-m", "change")
    project.git("clone", ".", folder / "clone")
    check = Project(folder / "clone").run("check", "--base", "HEAD~", env=original.env)
    return hook, check


@pytest.mark.parametrize("name", NAMES)
def test_each_file_in_turn(original, tmp_path, name):
    # Without its policy, a repository has nothing for `check` to do.
    for change in CHANGES[:1] if name == "mlia-gate.toml" else CHANGES[:3]:
        hook, check = exit_codes(original, tmp_path / change, {name: change})
        told = change, hook.stdout + hook.stderr, check.stdout
        if change == "untrack" and hook.returncode != check.returncode:
            assert f"`{name}` is not in this commit" in hook.stdout, told
        else:
            assert hook.returncode == check.returncode, told
        if change == "spoil":
            assert bool(check.returncode) == bool(original.files[name][1]), told


@settings(max_examples=20)
@given(
    st.dictionaries(
        st.sampled_from(NAMES[1:]),
        st.sampled_from(["spoil", "delete", "rename"]),
        min_size=1,
        max_size=3,
    )
)
def test_several_files_at_once(original, tmp_path_factory, changes):
    hook, check = exit_codes(original, tmp_path_factory.mktemp("several"), changes)
    assert hook.returncode == check.returncode, (hook.stdout + hook.stderr, check.stdout)


def samples():
    np.savez(file := io.BytesIO(), x=np.zeros((2, 21, 21, 3)), y=np.zeros(2))
    return file.getvalue()


ARENA = 'max-arena = {{ from = "{}", name = "k"{} }}'
BOARD = 'accelerator = "ethos-u55-128"\nsystem-config = "Doorbell"\nmemory-mode = "Shared"'
# A file that a verdict needs, its contents, the policy's rules, and the other files.
NEEDED = {
    "a limit's file": ("gen/a.h", "#define k 99999", ARENA.format("gen/a.h", ""), {}),
    "a header": (
        "gen/a.h",
        "#define N 99999",
        ARENA.format("main.cc", ""),
        {"main.cc": '#include "gen/a.h"\nconst int k = N;'},
    ),
    "an include folder": (
        "gen/a.h",
        "#define N 99999",
        ARENA.format("main.cc", ', include-dirs = "gen"'),
        {"main.cc": '#include "a.h"\nconst int k = N;'},
    ),
    "a board": (
        "gen/b.ini",
        INI,
        f'max-cpu-ops = 0\n[profiles.b]\nvela-config = "gen/b.ini"\n{BOARD}'
        + override("*", 'targets = "b"'),
        {},
    ),
    "samples": (
        "gen/s.npz",
        samples(),
        "no-flex-ops = true" + override("*", 'samples = "gen/s.npz"', "rules.min-accuracy = 0"),
        {},
    ),
    "weights": (
        "p.ptd",
        programs.weights("key"),
        "no-flex-ops = true",
        {"p.pte": programs.exported(external="key")},
    ),
    "a file that is taken in": (
        "gen/n.tflite",
        zoo.GOOD,
        "no-flex-ops = true" + override("n.c", 'targets = "cortex-m"'),
        {"n.c": 'INCBIN(net, "gen/n.tflite");'},
    ),
    "a source": (
        "s.tflite",
        WIDE,
        "no-flex-ops = true" + override("a.cc", 'source = "s.tflite"', 'targets = "cortex-m"'),
        {"a.cc": array(WIDE)},
    ),
}


@pytest.mark.parametrize("what", NEEDED)
def test_a_needed_file_that_git_does_not_track(project, what):
    name, content, rules, others = NEEDED[what]
    project.policy(rules, "*.{tflite,pte,c,cc}")
    for other, text in (others | {"m.tflite": zoo.GOOD}).items():
        project.write(other, text)
    project.git("init"), project.git("add", "-A")

    def hook():
        done = project.run("hook")
        return done.returncode, done.stdout + done.stderr

    assert hook()[0] == 2  # it is missing
    project.write(".git/info/exclude", f"gen/\n/{name}")
    code, output = hook()
    assert (code, "is not built" in output) == (0, True), output
    assert project.run("check").returncode == 2
    project.write(name, content)
    code, output = hook()
    assert (code, "is not built" in output) == (0, False), output
    project.write(".git/info/exclude", "")
    code, output = hook()
    assert (code, f"`{name}` is not in this commit" in output) == (2, True), output
