"""The reader of a kernel list gives the value that CMake gives, or says that it cannot."""

import itertools
import random
import re
import shutil
import subprocess

import pytest
from conftest import need

from mlia_gate.errors import GateError
from mlia_gate.formats.executorch import selection

SWITCHES = list(itertools.product(("ON", "OFF"), repeat=2))
TAKE = 'macro(gen_selected_ops _ list)\nmessage("<${list}>")\nset(TAKEN 1)\nendmacro()\n'


def by_cmake(folder, text, versions=("3.10", "3.21")):
    """Return the kernels of each build that CMake accepts, as ExecuTorch splits the list."""
    need(shutil.which("cmake"), "cmake")
    (folder / "list.cmake").write_text(text)
    (folder / "other.cmake").write_text('set(OPS "z")')
    builds = []
    for version, (x, y) in itertools.product(versions, SWITCHES if "if(" in text else SWITCHES[:1]):
        (folder / "run.cmake").write_text(
            f"cmake_minimum_required(VERSION {version})\nset(X {x})\nset(Y {y})\n{TAKE}"
            'macro(from_elsewhere)\nset(OPS "z")\nendmacro()\n'
            'include(list.cmake)\nif(NOT TAKEN)\nmessage("<${OPS}>")\nendif()\n'
        )
        done = subprocess.run(
            ["cmake", "-P", "run.cmake"], cwd=folder, capture_output=True, text=True
        )
        if done.returncode == 0:
            value = re.findall(r"(?ms)^<(.*?)>$", done.stderr)[-1].replace(";", " ")
            entries = (entry.strip() for entry in value.split("," if "," in value else " "))
            builds.append({entry for entry in entries if len(entry.split()) == 1})
    return builds


def assert_sound(found, builds, text):
    """Assert that no kernel is wrongly said to be there, or to be missing."""
    for build in builds:
        assert found.kernels <= build, text
        assert found.has_unknown or build <= found.kernels | found.maybe, text


EXACT = {
    "spaces": ("set(OPS a b)", "ab"),
    "commas": ('SET(OPS "a, b,\n  c")', "abc"),
    "a continued line": ('set(OPS "a,\\\nb")', "ab"),
    "comments": ("#[[\nset(OPS x)\n]]\nset(OPS a # b)\n c #[=[ d ]=])", "ac"),
    "brackets": ("set(OPS [[a,b]])", "ab"),
    "a command in a string": ('set(OPS a)\nmessage("\nset(OPS b)")', "a"),
    "an append after commas": ('set(OPS "a,b")\nlist(APPEND OPS c)', "a"),
    "commas after a list": ('set(OPS a b)\nstring(APPEND OPS ",c")', "c"),
    "a string with no separator": ("set(OPS a b)\nstring(APPEND OPS c)", ["a", "bc"]),
    "names that run together": ("set(A a)\nset(OPS ${A}b c)", ["ab", "c"]),
    "only appends": ("list(APPEND OPS a)\nlist(APPEND OPS b)", "ab"),
    "prepend": ("set(OPS a)\nlist(PREPEND OPS b)", "ab"),
    "remove": ("set(OPS a b c)\nlist(REMOVE_ITEM OPS b)", "ac"),
    "remove from one string": ('set(OPS "a,b")\nlist(REMOVE_ITEM OPS b)', "ab"),
    "sort": ("set(OPS b a b)\nlist(REMOVE_DUPLICATES OPS)\nlist(SORT OPS)", "ab"),
    "unset": ("set(OPS a)\nunset(OPS)", ""),
    "set to nothing": ("set(OPS a)\nset(OPS)", ""),
    "a default": ('set(OPS a CACHE STRING "The kernels")', "a"),
    "a second default": ('set(OPS a CACHE STRING "")\nset(OPS b CACHE STRING "")', "a"),
    "a forced default": ('set(OPS a CACHE STRING "")\nset(OPS b CACHE STRING "" FORCE)', "b"),
    "back to the default": ('set(OPS a CACHE STRING "")\nset(OPS b)\nunset(OPS)', "a"),
    "join": ('set(L a b)\nlist(JOIN L "," OPS)', "ab"),
    "replace": ('set(OPS "a,b")\nlist(APPEND OPS c)\nstring(REPLACE ";" "," OPS "${OPS}")', "abc"),
    "a computed name": ("set(N OPS)\nset(OPS a)\nset(${N} b)", "b"),
    "equal branches": ("if((X) OR Y)\nset(OPS a)\nelse()\nset(OPS a)\nendif()", "a"),
    "a loop that reads": ("set(OPS a)\nforeach(o IN LISTS OPS)\nmessage(${o})\nendforeach()", "a"),
    "a function that nothing calls": ("set(OPS a)\nfunction(f)\nset(OPS b)\nendfunction()", "a"),
    "a set after an include": ("include(other.cmake)\nset(OPS a)", "a"),
    "too late": ('set(OPS a)\ngen_selected_ops(ROOT_OPS "${OPS}")\nlist(APPEND OPS b)', "a"),
}
DOUBTFUL = {
    "a lone if": ("if(X)\nset(OPS a)\nendif()", "", "`if` on line 1"),
    "an append under if": ("set(OPS a)\nif(X)\nlist(APPEND OPS b)\nendif()", "a", "`if`"),
    "no else": ("if(X)\nset(OPS a)\nelseif(Y)\nset(OPS a)\nendif()", "", "`if`"),
    "a default after a set": ('set(OPS a)\nset(OPS b CACHE STRING "")', "", "`set` on line 2"),
    "an unknown part": ('set(OPS "a,b,${MORE}")', "ab", "`set`"),
    "an unknown item": ("set(OPS a b ${MORE})", "", "`set`"),
    "a generator expression": ('set(OPS "$<$<BOOL:0>:a,b,c>")', "", "`set`"),
    "a join of nothing": ('string(JOIN "," OPS a ${MORE})\nlist(APPEND OPS b,)', "", "`string`"),
    "filter": ("set(OPS a b)\nlist(FILTER OPS EXCLUDE REGEX b)", "", "`list` on line 2"),
    "transform": ("set(OPS a b)\nlist(TRANSFORM OPS APPEND x)", "", "`list`"),
    "pop": ("set(OPS a b)\nlist(POP_BACK OPS)", "", "`list`"),
    "a pattern": ('set(OPS a)\nstring(REGEX REPLACE "[a]" b OPS ${OPS})', "", "`string`"),
    "a loop": ("set(OPS a)\nforeach(o a)\nlist(REMOVE_ITEM OPS ${o})\nendforeach()", "", "foreach"),
    "a macro": ("macro(m v)\nunset(${v}S)\nendmacro()\nset(OPS a)\nm(OP)", "", "`m` on line 5"),
    "a call": ("function(f)\nset(OPS b PARENT_SCOPE)\nendfunction()\nset(OPS a)\nf()", "", "`f`"),
    "a loop that calls a chain of macros": (
        "macro(m)\nunset(OPS)\nendmacro()\nmacro(n)\nm()\nendmacro()\n"
        "set(OPS a)\nforeach(i 1)\nn()\nendforeach()",
        "",
        "`foreach` on line 8",
    ),
    "a macro from elsewhere": ("set(OPS a)\nfrom_elsewhere()", "", "`from_elsewhere`"),
    "an include": ("set(OPS a)\ninclude(other.cmake)", "", "`include` on line 2"),
    "a file": ("set(OPS a)\nfile(READ other.cmake OPS)", "", "`file`"),
    "a return": ("set(OPS a)\nif(X)\nreturn()\nendif()\nlist(APPEND OPS b)", "a", "`return`"),
}


@pytest.mark.parametrize(("text", "kernels"), EXACT.values(), ids=EXACT)
def test_a_form_that_is_read_exactly(tmp_path, text, kernels):
    found = selection.read(text, "list.cmake", "OPS")
    assert (found.kernels, found.maybe, found.has_unknown) == (set(kernels), set(), False)
    builds = by_cmake(tmp_path, text)
    assert builds and all(build == found.kernels for build in builds)


@pytest.mark.parametrize(("text", "kernels", "cause"), DOUBTFUL.values(), ids=DOUBTFUL)
def test_a_form_that_leaves_a_doubt_names_its_cause(tmp_path, text, kernels, cause):
    found = selection.read(text, "list.cmake", "OPS")
    assert found.kernels == set(kernels) and (found.maybe or found.has_unknown)
    assert cause in found.doubt
    builds = by_cmake(tmp_path, text)
    assert builds
    assert_sound(found, builds, text)


def test_the_usual_commands_around_a_list_leave_it_known():
    text = """cmake_minimum_required(VERSION 3.20)
    project(app C CXX)
    set(OPS "a,b" CACHE STRING "The kernels")
    include(${EXECUTORCH_ROOT}/tools/cmake/Codegen.cmake)
    include(FetchContent)
    add_subdirectory(third-party/executorch)
    file(GLOB SOURCES ${CMAKE_SOURCE_DIR}/src/*.cc)
    set(${PROJECT_NAME}_SOURCES ${SOURCES})
    add_executable(${PROJECT_NAME} ${SOURCES})
    target_compile_options(${PROJECT_NAME} PRIVATE $<$<CONFIG:Debug>:-g> -DNAME="a b")
    gen_selected_ops(LIB_NAME "ops" ROOT_OPS "${OPS}")
    add_subdirectory(src)
    """
    found = selection.read(text, "CMakeLists.txt", "OPS")
    assert (found.kernels, found.has_unknown) == ({"a", "b"}, False)


@pytest.mark.parametrize(
    "command", ["include(executorch/ops.cmake)", "include(CheckOps)", "executorch_trim_ops()"]
)
def test_a_name_like_executorchs_or_cmakes_own_may_be_the_teams(command):
    found = selection.read(f"set(OPS a)\n{command}", "CMakeLists.txt", "OPS")
    assert (found.kernels, found.has_unknown) == (set(), True)


BROKEN = {
    "no closing bracket": ("set(OPS a", "`set` on line 1 has no end"),
    "no endif": ("set(OPS a)\nif(X)", "`if` on line 2 has no `endif`"),
    "no if": ("set(OPS a)\nelse()", "`else` on line 2 has no `if`"),
    "no endforeach": ("set(OPS a)\nforeach(x)", "no `endforeach`"),
    "a conflict": ("set(OPS a)\n<<<<<<< HEAD", "line 2 holds no command"),
    "a list that doubles": ("set(OPS a)\n" + "set(OPS ${OPS} ${OPS})\n" * 60, "too much work"),
}


@pytest.mark.parametrize(("text", "words"), BROKEN.values(), ids=BROKEN)
def test_a_file_that_cannot_be_followed_is_refused_with_a_way_out(text, words):
    with pytest.raises(GateError, match=f"{words}.*selected_operators.yaml"):
        selection.read(text, "list.cmake", "OPS")


VALUES = ["a", "b", "c d", '"a,b"', '",c"', '"d,"', '"a;c"', '"b c"', '""', "${L}", '"${OPS}"']
VALUES += ["${OPS}", '"${L},e"', "[[e]]"]
COMMANDS = [
    *["set({v} {a})", "set({v} {a} {b})", "list(APPEND {v} {a})"] * 3,
    *("set({v})", "unset({v})", "unset({v} CACHE)", 'set({v} {a} CACHE STRING "")'),
    *('set({v} {a} CACHE STRING "" FORCE)', 'set({v} {a} CACHE INTERNAL "")'),
    *("list(PREPEND {v} {a})", "list(REMOVE_ITEM {v} {a})", "list(REMOVE_DUPLICATES {v})"),
    *("list(SORT {v})", "list(POP_FRONT {v})", "list(FILTER {v} EXCLUDE REGEX a)"),
    *('list(JOIN {w} "," {v})', "string(APPEND {v} {a})", "string(PREPEND {v} {a})"),
    *('string(REPLACE ";" "," {v} {a})', 'string(JOIN "," {v} {a} {b})', "string(CONCAT {v} {a})"),
]
BLOCKS = [
    *["if(X)\n{0}\nendif()", "if(Y)\n{0}\nelse()\n{1}\nendif()"] * 3,
    "if(X)\n{0}\nelseif(Y)\n{1}\nendif()",
    "if(Y)\n{0}\nreturn()\nendif()",
    "foreach(i 1 2)\n{0}\nendforeach()",
    "macro(m{2})\n{0}\nendmacro()\n{1}\nm{2}()",
    "macro(m{2})\n{0}\nendmacro()\nforeach(i 1 2)\n{1}\nm{2}()\nendforeach()",
    "function(f{2})\n{0}\nendfunction()\n{1}\nf{2}()",
]


def some_commands(chance, count, depth=0):
    lines = []
    for _ in range(count):
        if depth < 2 and chance.random() < 0.2:
            bodies = (some_commands(chance, chance.randint(1, 2), depth + 1) for _ in range(2))
            lines.append(chance.choice(BLOCKS).format(*bodies, chance.randrange(10**6)))
        else:
            v, w = chance.choices(["OPS", "OPS", "L"], k=2)
            a, b = chance.choices(VALUES, k=2)
            lines.append(chance.choice(COMMANDS).format(v=v, w=w, a=a, b=b))
    return "\n".join(lines)


def test_any_mix_of_commands_gives_cmakes_value_or_a_doubt(tmp_path):
    chance, exact = random.Random(1), 0
    for _ in range(120):
        text = f"set(L d)\n{some_commands(chance, chance.randint(1, 5))}\nlist(LENGTH OPS n)"
        found = selection.read(text, "list.cmake", "OPS")
        builds = by_cmake(tmp_path, text, [chance.choice(["3.10", "3.21"])])
        assert_sound(found, builds, text)
        exact += bool(builds and found.kernels and not (found.maybe or found.has_unknown))
    assert exact >= 20
