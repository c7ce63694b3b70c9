"""Where the C of a firmware does not show a limit or a resolver, the error has a way out."""
# ruff: noqa: E501
# A form of C reads best in one line.

import micro_models
import pytest
import reading
import zoo
from hypothesis import given, settings
from hypothesis import strategies as st

from mlia_gate.rules import values

M = ["cortex-m55"]
DEFAULT = "#ifndef A\n#define A 90000\n#endif\nconst int k = A;"
THREE = "r.AddConv2D(); r.AddReshape(); r.AddFullyConnected();"
USES = f"{DEFAULT}\nMicroMutableOpResolver<k> r; void f() {{ r.AddMul(); }}"
EDITS = {  # the versions of each file, of which the first is that it is deleted
    "main.cc": (None, f'#include "a.h"\n{USES}', USES, f'#include "b.h"\n{USES}'),
    "a.h": (None, "#define A 1", "", '#include "b.h"'),
    "inc/a.h": (None, "#define A 2", "#define A 3", '#include "b.h"'),
    "inc/b.h": (None, "#define A 4", "#define A 5", ""),
    "Makefile": (None, "", "A = 6", "B = 7"),
}
# The files beside `app/src/main.cc`, its include, and the one that sets A to 100.
SETTERS = {
    "Keil": ({}, "", "app/KEIL/app.uvprojx", "<Define>NPU, A=100</Define>"),
    "CMSIS": ({}, "", "app/app.cproject.yml", "project:\n  define:\n    - A: 100"),
    "CMake": ({}, "", "app/CMakeLists.txt", "target_compile_definitions(app PRIVATE A=100)"),
    "a script above": ({}, "", "build.sh", "g++ -DA=100 app/src/main.cc"),
    "a forced include": ({"app/Makefile": "CFLAGS += -include $(DIR)/conf.h"}, "", "inc/conf.h", "#define A 100"),
    "a script in Python": ({}, "", "app/build.py", 'flags = ["-DA=100"]'),
    "an angled header": ({}, "<board.h>", "inc/board.h", "#define A 100"),
    "a header's header": ({"inc/a.h": '#include "deep/b.h"'}, '"a.h"', "lib/deep/b.h", "#define A 100"),
    "another case": ({}, '"Board.h"', "app/src/board.h", "#define A 100"),
}  # fmt: skip


@pytest.mark.parametrize("kind", SETTERS)
def test_a_default_does_not_stand_in_for_what_another_file_defines(tmp_path, kind):
    others, include, setter, text = SETTERS[kind]
    source = f"#include {include or '<stdint.h>'}\n{DEFAULT}"
    reading.write(tmp_path, others | {setter: text, "app/src/main.cc": source})
    refusal = reading.size(tmp_path, **{"from": "app/src/main.cc"}, defines=[])
    assert f"`{setter}`" in str(refusal)
    first, *_, last = reading.pasted(refusal)
    assert (reading.size(tmp_path, **first), reading.size(tmp_path, **last)) == (100, 90000)
    assert last["defines"] == ["!A"]


def test_only_a_macro_that_decides_the_value_is_in_doubt(tmp_path):
    files = {
        "app/Makefile": "CFLAGS += -DDEBUG -DMAIN_H  # -DA=100",
        "other/Makefile": "CFLAGS += -DA=100",
        "app/main.cc": f"#ifndef MAIN_H\n#define MAIN_H\n#if DEBUG\nint log;\n#endif\n{DEFAULT}\n#endif",
    }  # fmt: skip
    reading.write(tmp_path, files)
    assert reading.size(tmp_path, **{"from": "app/main.cc"}, defines=[]) == 90000


@pytest.mark.parametrize("macro", ["CONFIG_BOARD_X", "__ARM_FEATURE_MVE", "__ARMCC_VERSION"])
def test_what_a_toolchain_may_set_is_in_doubt(tmp_path, macro):
    source = f"#ifdef {macro}\n#define k 1\n#else\n#define k 2\n#endif"
    reading.write(tmp_path, {"main.cc": source, "app.uvprojx": "<Project/>"})
    ways = reading.pasted(reading.size(tmp_path, defines=[]))
    assert [reading.size(tmp_path, **way) for way in ways] == [1, 2]


def test_a_macro_of_zephyr_and_an_option_under_another_name_have_a_way_out(tmp_path):
    files = {"main.cc": "char k[KB(2)];", "prj.conf": "CONFIG_A=9", "small.conf": "CONFIG_A=7"}
    reading.write(tmp_path, files | {"CMakeLists.txt": "add_compile_definitions(A=CONFIG_A)"})
    assert reading.size(tmp_path, **reading.pasted(reading.size(tmp_path))[0]) == 2048
    (option,) = reading.pasted(reading.size(tmp_path, **{"from": "CMakeLists.txt"}, name="A"))
    assert reading.size(tmp_path, **reading.pasted(reading.size(tmp_path, **option))[0]) == 7


def test_a_header_that_was_not_found_may_define_the_limit_again(tmp_path):
    files = {"main.cc": '#define k 9\n#include "b.h"', "inc/b.h": "#undef k\n#define k 2"}
    reading.write(tmp_path, files)
    assert [reading.size(tmp_path, **way) for way in reading.pasted(reading.size(tmp_path))] == [2]


def test_a_header_may_be_compiled_in_either_language(tmp_path):
    reading.write(tmp_path, {"a.h": "#ifdef __cplusplus\n#define k 1\n#else\n#define k 2\n#endif"})
    ways = reading.pasted(reading.size(tmp_path, **{"from": "a.h"}, defines=[]))
    assert [reading.size(tmp_path, **way) for way in ways] == [1, 2]


def test_an_option_of_zephyr_is_read_through_its_layers(tmp_path):
    kconfig = 'config ARENA\n\tint "Arena"\n\tdefault 100'
    files = {"src/main.cc": "char k[CONFIG_ARENA];", "Kconfig": kconfig, "prj.conf": ""}
    reading.write(tmp_path, files)
    (way,) = reading.pasted(reading.size(tmp_path, **{"from": "src/main.cc"}))
    assert (way["from"], reading.size(tmp_path, **way)) == ("prj.conf", 100)


@pytest.mark.parametrize("macro", ["__arm__", "__GNUC__"])
def test_the_compiler_is_gcc_for_arm_unless_the_policy_says_otherwise(tmp_path, macro):
    reading.write(tmp_path, {"main.cc": f"#ifdef {macro}\n#define k 1\n#else\n#define k 2\n#endif"})
    assert [reading.size(tmp_path, defines=each) for each in ([], [f"!{macro}"])] == [1, 2]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_a_header_in_utf_16_is_not_passed_over(tmp_path, encoding):
    files = {"main.cc": f'#include "a.h"\n{DEFAULT}', "a.h": "#define A 100".encode(encoding)}
    reading.write(tmp_path, files)
    assert "`a.h` is in UTF-16" in str(reading.size(tmp_path, defines=[]))


@pytest.mark.parametrize("value", ["1.5 * 1024", "std::max(1, 2)", "Size<2>::value", "size()"])
def test_what_only_a_compiler_works_out_offers_the_image_and_a_pattern(tmp_path, value):
    reading.write(tmp_path, {"main.cc": f"constexpr int k = {value};\nchar arena[k];"})
    image, pattern = reading.pasted(reading.size(tmp_path))
    assert (image["name"], "pattern" in pattern, "defines" in pattern) == ("arena", True, False)


def test_namesakes_offer_their_scopes_and_a_typo_its_correction(tmp_path):
    source = "namespace a { const int kArena = 1; } const int kArena = 2;"
    reading.write(tmp_path, {"main.cc": source})
    ways = reading.pasted(reading.size(tmp_path, name="kArena"))
    assert {reading.size(tmp_path, **way) for way in ways} == {1, 2}
    assert reading.pasted(reading.size(tmp_path, name="kAreena"))[0]["name"] == "kArena"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_any_line_end_ends_a_comment(tmp_path, newline):
    reading.write(tmp_path, {"prj.conf": f"CONFIG_K=1{newline}# later{newline}CONFIG_K=2"})
    assert reading.size(tmp_path, **{"from": "prj.conf"}, name="CONFIG_K") == 2


def test_a_file_with_too_many_tokens_is_refused(tmp_path):
    reading.write(tmp_path, {"main.cc": "int a;\n" * 2_000_000})
    assert "over 2,000,000 tokens" in str(reading.size(tmp_path))


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from(list(EDITS)), st.integers(0, 3)), max_size=6))
def test_the_cache_gives_what_reading_again_gives(tmp_path_factory, edits):
    folder = tmp_path_factory.mktemp("firmware")
    reading.write(folder, {name: versions[1] for name, versions in EDITS.items()})
    for name, version in [("main.cc", 1), *edits]:
        (folder / name).unlink(missing_ok=True)
        reading.write(folder, {name: EDITS[name][version]} if version else {})
        for kind, keys in ((values.BUDGET, {"name": "k"}), (values.RESOLVER, {})):
            table = {"from": "main.cc", "defines": [], "include-dirs": ["inc"]} | keys
            plain, first, again = (
                reading.read(folder, kind, table, on) for on in (False, True, True)
            )
            assert repr(plain.value) == repr(first.value) == repr(again.value)
            assert plain.files == first.files == again.files


def checked(project, rule, files=None, model=zoo.GOOD, targets=M):
    for name, text in ({"m.tflite": model} | (files or {})).items():
        project.write(name, text)
    project.policy(rule, targets=targets)
    return project.check()


def statuses_of_the_ways_out(project, report, **more):
    check = report.check("op-resolver")
    assert check["status"] == "error", check
    lines = [line for line in check["code"] if not line.startswith("#")]
    return [checked(project, line, **more).check("op-resolver")["status"] for line in lines]


RULE = 'op-resolver = "main.cc"'
R3 = "MicroMutableOpResolver<3>"


def test_a_pattern_cannot_probe_an_untracked_file_that_may_hold_a_secret(project):
    project.write("m.tflite", zoo.GOOD), project.write(".gitignore", "*.env\nout")
    (project.path / "link.map").symlink_to("ci.env")
    project.commit()
    for name, status in {"ci.env": "error", "link.map": "error", "out/app.map": "pass"}.items():
        rule = f"max-arena = {{ from = '{name}', pattern = 'N=(\\d+)' }}"
        check = checked(project, rule, {name: "N=7654321"}).check("max-arena")
        assert (check["status"], check["limit"]) == (status, 7654321 if status == "pass" else None)


@pytest.mark.parametrize(
    "source",
    [
        f"void self_test() {{ {R3} r; {THREE} }} void setup() {{ {R3} r; r.AddConv2D(); }}",
        f"{R3} r, *p; {R3} kws; void setup() {{ {THREE} kws.AddConv2D(); }}",
        f"struct A {{ {R3} r; void f() {{ {THREE} }} }}; struct B {{ {R3} r; void f() {{ r.AddMul(); }} }};",
    ],
)  # fmt: skip
def test_several_resolvers_need_a_name(project, source):
    report = checked(project, RULE, {"main.cc": source})
    assert statuses_of_the_ways_out(project, report) == ["pass", "fail"]


def test_defines_choose_among_resolvers_under_an_if(project):
    source = f"void f() {{\n#if NPU\n{R3} r; r.AddEthosU();\n#else\n{R3} r; {THREE}\n#endif\n}}"
    report = checked(project, RULE, {"main.cc": source})
    assert statuses_of_the_ways_out(project, report) == ["fail", "pass"]


@pytest.mark.parametrize(("size", "status"), [(2, "fail"), (3, "pass")])
def test_a_member_whose_header_is_not_found_needs_its_folder(project, size, status):
    files = {
        "main.cc": f'#include "net.h"\nvoid Net::fill() {{ {THREE} }}',
        "inc/net.h": f"class Net {{ void fill(); MicroMutableOpResolver<{size}> r; }};",
    }
    assert statuses_of_the_ways_out(project, checked(project, RULE, files)) == [status]


@pytest.mark.parametrize("keys", ["", ", defines = []"])
def test_a_header_that_was_not_found_may_replace_the_resolver(project, keys):
    source = '#include "ops.h"\nvoid f() {\n#ifdef OPS\nOPS\n#else\nAllOpsResolver r;\n#endif\n}'
    files = {"main.cc": source, "inc/ops.h": f"#define OPS {R3} r; r.AddEthosU();"}
    report = checked(project, f'op-resolver = {{ from = "main.cc"{keys} }}', files)
    assert statuses_of_the_ways_out(project, report)[0] == "fail"


@pytest.mark.parametrize(
    ("size", "last", "keys", "status"),
    [
        (3, "more(r);", 'also = "FULLY_CONNECTED"', "pass"),
        (2, "more(r);", 'also = "FULLY_CONNECTED"', "fail"),
        (3, "assert(!r.AddFullyConnected());", "defines = []", "pass"),
        (3, "assert(!r.AddFullyConnected());", 'defines = "NDEBUG"', "fail"),
    ],
)
def test_also_takes_room_and_an_assertion_may_be_dropped(project, size, last, keys, status):
    source = (
        f"MicroMutableOpResolver<{size}> r; void f() {{ r.AddConv2D(); r.AddReshape(); {last} }}"
    )
    rule = f'op-resolver = {{ from = "main.cc", {keys} }}'
    assert checked(project, rule, {"main.cc": source})["verdict"] == status


def test_a_call_that_a_project_file_may_turn_on_names_that_file(project):
    source = f"{R3} r; void f() {{\n#if FULL\n{THREE}\n#endif\n}}"
    rule = 'op-resolver = { from = "main.cc", defines = [] }'
    report = checked(project, rule, {"main.cc": source, "Makefile": "CFLAGS += -DFULL"})
    assert "`Makefile` may define `FULL`" in report.check("op-resolver")["message"]
    assert statuses_of_the_ways_out(project, report) == ["pass", "fail"]


def test_a_call_under_a_run_time_if_matters_only_to_a_model_that_needs_it(project):
    source = "MicroMutableOpResolver<4> r; void f() {{ r.AddConv2D(); r.AddReshape(); {} }}"
    unneeded = source.format("r.AddFullyConnected(); if (x) r.AddMul();")
    assert checked(project, RULE, {"main.cc": unneeded})["verdict"] == "pass"
    report = checked(project, RULE, {"main.cc": source.format("if (x) r.AddFullyConnected();")})
    assert statuses_of_the_ways_out(project, report) == ["pass"]


def test_a_custom_kernel_whose_name_is_not_shown_is_listed_under_also(project):
    model, rules = zoo.with_operator("VendorGraph"), f"{RULE}\ntflm-kernels = true"
    source = f"MicroMutableOpResolver<4> r; void f() {{ {THREE} r.AddCustom(name(), kernel()); }}"
    report = checked(project, rules, {"main.cc": source}, model)
    assert report.check("tflm-kernels")["status"] == "pass"
    assert statuses_of_the_ways_out(project, report, model=model) == ["pass"]
    report = checked(project, rules, {"main.cc": f"{R3} r; void f() {{ {THREE} }}"}, model)
    assert report.check("op-resolver")["status"] == "fail"
    assert checked(project, "tflm-kernels = true", model=model)["verdict"] == "fail"


@pytest.mark.parametrize(
    ("operator", "type", "call", "status"),
    [
        ("CONV_2D", "int16", "AddConv2D(tflite::Register_CONV_2D_INT8())", "fail"),
        ("CONV_2D", "float32", "AddConv2D(Register_CONV_2D_INT8())", "fail"),
        ("CONV_2D", "int8", "AddConv2D(Register_CONV_2D_INT8())", "pass"),
        ("CONV_2D", "int16", "AddConv2D(Register_CONV_2D_INT16())", "pass"),
        ("CONV_2D", "int16", "AddConv2D(Register_CONV_2D())", "pass"),
        ("TRANSPOSE_CONV", "int8", "AddTransposeConv(Register_TRANSPOSE_CONV_INT8())", "pass"),
        ("SOFTMAX", "int8", "AddSoftmax(Register_SOFTMAX_INT8_INT16())", "fail"),
    ],
)
def test_a_kernel_for_one_type_runs_no_other(project, operator, type, call, status):
    model = micro_models.single(operator, type)
    report = checked(project, RULE, {"main.cc": f"{R3} r; void f() {{ r.{call}; }}"}, model)
    assert report["verdict"] == status
    reference = f'{RULE}\n[profiles.plain]\nkernels = "reference"'
    assert checked(project, reference, model=model, targets=["plain"])["verdict"] == "pass"
