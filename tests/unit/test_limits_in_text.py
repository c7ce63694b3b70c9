"""Sizes in the files of a build that are not C."""

import shutil
import subprocess
import time

import pytest
from conftest import Project, need
from hypothesis import given, settings
from hypothesis import strategies as st
from reading_sizes import pasted, reading, size

from mlia_gate.errors import GateError

KEIL = '<?xml version="1.0"?>\n<!-- <Define>A=1</Define> -->\n<Define>{}</Define>'
BRANCHES = "if(BIG)\n  set(A 90000)\nelse()\n  set(A 100)\nendif()"


@pytest.mark.parametrize(
    ("path", "text", "line"),
    [
        ("a.cfg", "# A=1\nAB=2\nB_A=3\nsmall.A=4\nA=4096 # bytes", 5),
        ("a.cfg", "A = 0x1000;", 1),
        ("a.cfg", "; A = 1\nA = 4096 ; bytes", 2),
        ("a.cfg", "// A = 1\n/* A = 2\n*/ A = 4096 // bytes", 3),
        ("a.cfg", 'A = "4 KiB"', 1),
        ("a.txt", "set(A 4096)", 1),
        ("a.py", "A = 4_096\nB = A * 2\nprint(A)\nif A != 3: pass", 1),
        ("a.py", 'sizes = {"A": 1 << 12, "B": 1}\nbuild(A=4096, B=1)', 1),
        ("a.mk", "A ::= 4096", 1),
        ("a.mk", 'export A := "0x1000"\nA ?= (4 * 1024)\nsmall: override A = 4096', 1),
        ("a.mk", "A = 4096#A=1\n# and \\\nA = 2", 1),
        ("a.mk", "A = 8192 \\\n  - 4096", 1),
        ("a.mk", "A = 4096 /* bytes, all */", 1),
        ("Makefile", "A ?= 4096\nifdef A\nF += -DA=$(A)\nendif\nexport A\n$(info A: $(A))", 1),
        ("a.mk", "FLAGS += -DB=1 \\\n  -DA=4096 -O2 $(MORE)", 2),
        ("a.sh", 'A=${A:-4096}\necho "A is $A"\ncmake -DA="$A" ..', 1),
        ("a.sh", "A=$((4 * 1024)) B=2 make", 1),
        ("a.sh", 'echo "# no comment"; cmake -DA:STRING=4096 ..', 1),
        ("a.sh", 'cc "-DA=(4 * 1024)" main.c', 1),
        ("a.ps1", "$A = 4096", 1),
        ("a.uvprojx", KEIL.format("NPU, A=0x00001000, A_B=1"), 3),
        ("a.uvprojx", KEIL.format("NPU A=4096 OTHER"), 3),
        ("a.uvprojx", KEIL.format("A=4 * 1024"), 3),
        ("a.cproject.yml", "define:\n  #- A: 1\n  - A: 4096\n  - B", 3),
        ("a.cmake", '#[[\nset(A 1)\n]]\nSET(\n  A 4096 CACHE STRING "A in bytes")', 5),
        ("a.cmake", 'if(NOT DEFINED A)\nset(A "4096")\nendif()\nadd_definitions(-DA=${A})', 2),
        ("a.cmake", 'math(EXPR A "4 * 1024")\nmessage(STATUS "A = ${A} bytes")', 1),
        ("CMakeLists.txt", "target_compile_definitions(app PRIVATE A=4096 B)", 1),
        ("CMakeLists.txt", "add_compile_definitions($<$<CONFIG:Debug>:A=4096>)", 1),
        ("a.ld", "/* A = 1; */\nA = 4K;\n.arena : { . += A; }", 2),
        ("a.ld", "PROVIDE(A = 1M - 0x3FCk);", 1),
    ],
)
def test_a_setting_is_read(project, path, text, line):
    project.write(path, text)
    found = reading(project, {"from": path, "name": "A"})
    assert (found.value, found.origin and found.origin.line) == (4096, line)


@pytest.mark.parametrize(
    ("path", "text"),
    [
        *(("a.mk", text) for text in ("A += 1", "A != cat f", "undefine A", "define A\n1\nendef")),
        *(("a.mk", text) for text in ("F = -UA", "F = -DA", "F = -DA=$(A)/2", "$(eval A=1)")),
        *(("a.sh", text) for text in ("unset A", "read A", "((A-=1))", "true; A=1", "A=4096$X")),
        *(("a.sh", text) for text in ('A=4096"0"', "echo A=1 >> f", ": ${A:=1}", "A=hunter2")),
        *(("a.py", text) for text in ("A = 4096 // 2", "A, B = 1, 2", "A: int = 1", "A = 4096, 1")),
        *(("a.py", text) for text in ("f(A=4096 if b else 1)", 'A = "4096" if b else "1"')),
        *(("a.cfg", text) for text in ("A = 4K", "x -DA=4096 K", "A = 4,096", "A = true", "A =")),
        *(("a.cfg", text) for text in ("#define A 1", "A = 4096 /*x - 1", "A = -4096", "$A = 1")),
        *(("a.cmake", text) for text in ("unset(A)", "set(A)", "set(A 4096 1)", 'set(A "4096;1")')),
        *(("a.cmake", text) for text in ("string(APPEND A 0)", 'math(EXPR A "${A} / 2")')),
        ("a.cmake", 'USER_OPTION(A "the size" 1 STRING)'),
        ("a.yml", "A: 4096\n  - 1"),
        ("a.ld", "A = 4096\n- 1;"),
        ("a.ld", "A -= 1;"),
        ("a.uvprojx", "<Undefine>A</Undefine>"),
        pytest.param("a.cfg", "A = 4096" + " " * 5000 + "- 1", id="a long line"),
    ],
)
def test_an_unclear_form_lets_no_other_value_win(project, path, text):
    project.write(path, f"{'set(A 4096)' if path == 'a.cmake' else 'A = 4096;'}\n{text}")
    error = size(project, path, name="A")
    assert "line 2" in str(error) and "hunter2" not in str(error)
    assert pasted(project, error)[0] == 4096


@pytest.mark.parametrize(
    ("path", "text", "sizes"),
    [
        ("a.cmake", BRANCHES, [90000, 100]),
        ("a.mk", "# A = 3\nA = 2 * 8\nAB = 7\nA = 32 - 1", [16, 31]),
        ("a.uvprojx", KEIL.format("A=16, B") + "\n<Misc>-DA=32 -O2</Misc>", [16, 32]),
        ("a.cmake", 'USER_OPTION(${use_case}_A "The size"\n    0x200\n    STRING)', [512]),
        ("a.sct", "#define A (4 * 1024)", [4096]),
        ("a.mk", "SIZE = 64\nFLAGS += -DA=$(SIZE)", [64]),
        (
            "a.ld",
            "MEMORY {\n B : ORIGIN = 0, LENGTH = 1\n A (rw) : ORIGIN = 8, LENGTH = 2K\n}",
            [2048],
        ),
    ],
)
def test_each_way_out_works_when_it_is_pasted(project, path, text, sizes):
    project.write(path, text)
    assert pasted(project, size(project, path, name="A")) == sizes


def test_two_values_show_their_lines_and_nothing_else_of_the_file(project):
    project.write("a.sh", "TOKEN=hunter2 A=1000\nA=2 # hunter2")
    error = size(project, "a.sh", name="A").for_rule("max-arena")
    assert "1,000 on line 1 and 2 on line 2" in error.reason
    assert "hunter2" not in error.reason + "".join(error.code)


def test_only_a_name_that_is_not_set_is_gone(project):
    project.write("a.mk", "# A = 1\nB = $(A)\nC = x")
    assert reading(project, {"from": "a.mk", "name": "A"}).is_gone
    assert not reading(project, {"from": "a.mk", "name": "C"}).is_gone


@pytest.mark.parametrize(
    ("text", "name", "line"),
    [
        ('{"size": 1,\n"micro": {\n"size": 20000}}', "micro.size", 3),
        ('{"a": [1, {"b": "0x4e20"}]}', "a.1.b", 1),
        ('{"a.b": "20 kB"}', "a.b", 1),
        ('{"loss": NaN, "a": 20000.0}', "a", 1),
    ],
)
def test_json(project, text, name, line):
    project.write("a.json", text)
    found = reading(project, {"from": "a.json", "name": name})
    assert (found.value, found.origin.line) == (20000, line)


@pytest.mark.parametrize("value", ["", "true", '"hunter2"', "NaN", "1.5", "[1]", '"4K"', "-1"])
def test_what_is_no_size_in_json_is_an_error_that_shows_no_secret(project, value):
    project.write("a.json", f'{{"A": {value}}}')
    error = size(project, "a.json", name="A")
    assert isinstance(error, GateError) and "hunter2" not in str(error)


def test_a_key_that_lies_deeper_in_json_is_offered(project):
    project.write("a.json", '{"micro": {"arena": 7}}')
    assert pasted(project, size(project, "a.json", name="arena")) == [7]


@pytest.mark.parametrize("piece", ["A=1 ", " ", "\n", "/* ", "<!--", "'", '\\"', "#[=", "\\\n"])
def test_a_large_file_is_read_in_linear_time(project, piece):
    start = time.process_time()
    for path in ("a.cfg", "a.ld", "a.xml", "a.cmake", "a.mk"):
        project.write(path, "A=1\nA=2\n" + piece * 100_000)
        assert isinstance(size(project, path, name="A"), GateError)
    assert time.process_time() - start < 10


MAKE = ["A = 16", "A := 32", "A ?= 16", "A += 1", "override A = 16", "undefine A", "# A = 8"]
MAKE += ["# x \\", "B = $(A)", "ifdef NO\nA = 32\nendif", "define A\n8\nendef", "$(eval A = 8)"]
CMAKE = ["set(A 16)", "SET( A\n32 )", "set(A 16 0)", "unset(A)", "# set(A 8)", "#[[\nset(A 8)]]"]
CMAKE += ['math(EXPR A "4 * 4")', "string(APPEND A 0)", "if(NO)\nset(A 32)\nendif()", "set(B ${A})"]


@pytest.mark.parametrize(
    ("command", "path", "lines", "last"),
    [
        (["make", "-sf"], "a.mk", MAKE, "\n$(info $(A))\nall:;@:"),
        (["cmake", "-P"], "a.cmake", CMAKE, 'message("${A}")'),
    ],
    ids=["make", "cmake"],
)
@settings(max_examples=150)
@given(data=st.data())
def test_a_size_is_the_one_that_the_tool_gives(tmp_path_factory, command, path, lines, last, data):
    need(shutil.which(command[0]), command[0])
    project = Project(tmp_path_factory.mktemp("build"))
    chosen = data.draw(st.lists(st.sampled_from(lines), max_size=3))
    chosen.insert(data.draw(st.integers(0, len(chosen))), lines[0])
    file = project.write(path, "\n".join([*chosen, last]))
    found = size(project, path, name="A")
    if not isinstance(found, GateError):
        done = subprocess.run([*command, file], capture_output=True, text=True)
        # A lone setting in a branch is read, though this run does not take the branch.
        assert done.returncode or (done.stdout + done.stderr).strip() in (str(found), "")
