"""`init` on repositories of each build system, and then the changes that colleagues make."""

import json
import tomllib

import pytest
import zoo
from builder import Net, classifier
from firmware import (
    CPU_OPS,
    OTHER_PORTS,
    RETRAINED,
    blocking,
    calls,
    compiled,
    in_a_namespace,
    initialised,
    keil,
    main,
    model_class,
    overrides,
)
from programs import exported
from snippets import INI

PASSES = set()
ARENA, RESOLVER, TARGET = {"max-arena"}, {"op-resolver"}, {"compiled-for-target"}
array = zoo.as_c_array


def test_sketches_with_one_name_for_their_arrays(project):
    files = {
        "examples/kws/kws.ino": main(),
        "examples/kws/model.cpp": array(zoo.GOOD),
        "examples/kws/kws.tflite": zoo.GOOD,
        "examples/kws/kws_test.cpp": main(arena="16", ops=()),
        "examples/wand/wand.ino": main(arena="32 * 1024"),
        "examples/wand/model.cpp": array(zoo.GOOD),
        "examples/wand/third_party/demo.cc": main(arena="16", ops=()),
        "examples/wand/third_party/demo.tflite": zoo.hybrid(),
    }
    text, output = initialised(project, files)
    assert tomllib.loads(text)["targets"] == ["cortex-m"]
    assert overrides(text)[0] == {
        "models": ["examples/kws/**"],
        "rules": {
            "max-arena": {"from": "examples/kws/kws.ino", "name": "kArenaSize"},
            "op-resolver": {"from": "examples/kws/kws.ino"},
        },
    }
    *_, heading, kws, wand = output.splitlines()
    assert heading.split() == ["Application", "Models", "Target", "Arena", "Resolver"]
    assert " ".join(kws.split()) == "kws 2 models cortex-m kArenaSize in kws.ino kws.ino"
    assert wand.startswith("wand")

    retrained = {"examples/kws/kws.tflite": RETRAINED, "examples/kws/model.cpp": array(RETRAINED)}
    renamed = {"examples/wand/model.cpp": None, "examples/wand/net.cc": array(OTHER_PORTS)}
    for expected, change in [
        (PASSES, {}),
        (ARENA, {"examples/wand/wand.ino": ("32 * 1024", "100")}),
        (PASSES, {"examples/wand/wand.ino": ("32 * 1024", "30 * 1024")}),
        (PASSES, {"examples/wand/wand.ino": ("999999", "1")}),
        (RESOLVER, {"examples/kws/kws.ino": (calls(["Conv2D"]), "")}),
        (PASSES, {"examples/kws/kws.ino": (calls(["MaxPool2D"]), "")}),
        (PASSES, {"examples/wand/third_party/demo.cc": "", "examples/kws/kws_test.cpp": ""}),
        (PASSES, retrained),
        ({"up-to-date"}, {"examples/kws/kws.tflite": RETRAINED}),
        (PASSES, {"examples/wand/copy.cpp": array(zoo.GOOD)}),
        (ARENA, {"examples/wand/deep/down/new.tflite": zoo.wide()}),
    ]:
        assert blocking(project, change) == expected, change.keys()
    assert "same-io-shapes" in blocking(project, renamed)
    assert blocking(project, {"examples/wand/model.cpp": array(compiled())}) >= TARGET


FALLBACK = "#ifndef ACTIVATION_BUF_SZ\n#define ACTIVATION_BUF_SZ 0x200000\n#endif\n"
KEIL_MAIN = """#include "buffers.hpp"
#define DETECTOR_SZ (64 * 1024)
#define MARKS_FILE "0:\\\\marks.tflite"
namespace app {
static uint8_t arenaDetector[DETECTOR_SZ];
static uint8_t arenaMarks[ACTIVATION_BUF_SZ];
}
int main() {
  app::DetectorModel detector;
  app::MarksModel marks;
  if (!detector.Init(app::arenaDetector, sizeof(app::arenaDetector), app::face::GetModelPointer()))
    return 1;
  int size = Load(MARKS_FILE, RAM);
  marks.Init(app::arenaMarks, sizeof(app::arenaMarks), (unsigned char*)RAM, size);
  ethosu_init(&driver, BASE, cache_arena, cache_arena_size);
}
"""


def test_a_keil_project_with_a_class_and_an_arena_for_each_model(project):
    falls_off = compiled(zoo.REGRESSED)
    files = {
        "Face/main.cpp": KEIL_MAIN,
        "Face/buffers.hpp": FALLBACK,
        "Face/KEIL/Face.uvprojx": keil(
            "ARM_NPU, ACTIVATION_BUF_SZ=0x10000", "Model\\face_vela.cpp"
        ),
        "Face/Model/face_vela.cpp": in_a_namespace(compiled(), "face"),
        "Face/Model/marks.tflite": falls_off,
        **model_class("Face/Model", "DetectorModel", ["EthosU"]),
        **model_class("Face/Model", "MarksModel", ["EthosU", "Conv2D"]),
        "Other/Makefile": "",
        "Other/main.cpp": main('Load("detector.tflite")', ops=["EthosU"]),
        "Other/detector.tflite": compiled(),
    }
    text, _ = initialised(project, files)
    assert "0x10000" not in text and "65536" not in text
    assert '{ from = "Face/KEIL/Face.uvprojx", name = "ACTIVATION_BUF_SZ" }' in text
    assert 'include-dirs = ["Face/Model/include"]' in text
    for expected, change in [
        (PASSES, {}),
        (ARENA, {"Face/KEIL/Face.uvprojx": ("0x10000", "0x100")}),
        (ARENA, {"Face/main.cpp": ("64 * 1024", "64")}),
        (PASSES, {"Face/buffers.hpp": ("0x200000", "1")}),
        (RESOLVER, {"Face/Model/MarksModel.cpp": ("this->m_ops.AddConv2D();", "")}),
        (PASSES, {"Face/Model/DetectorModel.cpp": ("this->", "m_ops.AddPad(); this->")}),
        (PASSES, {"Other/detector.tflite": compiled(RETRAINED)}),
        (PASSES, {"Face/Model/copy.tflite": falls_off}),
    ]:
        assert blocking(project, change) == expected, change.keys()
    assert "compiled" in blocking(project, {"Other/joined.tflite": zoo.GOOD})
    other_npu = compiled(npu="ethos-u55-256")
    assert blocking(project, {"Other/joined.tflite": other_npu}) >= TARGET


def test_a_cmsis_project_with_an_array_for_each_npu(project):
    source = "uint8_t tensorArena[BUF_KB * 1024];\nvoid f() { Net net; net.Init(tensorArena, "
    files = {
        "kws/kws.cproject.yml": "project:\n  define:\n    - BUF_KB: 64\n",
        "kws/src/main.cpp": source + "sizeof(tensorArena), app::kws::GetModelPointer()); }\n",
        "kws/src/net.tflite.cpp": in_a_namespace(zoo.GOOD, "kws"),
        "kws/src/net_vela_H128.tflite.cpp": in_a_namespace(compiled(), "kws"),
        "kws/src/net_vela_Y256.tflite.cpp": (
            y256 := in_a_namespace(compiled(npu="ethos-u65-256"), "kws")
        ),
    }
    text, _ = initialised(project, files)
    assert '{ from = "kws/kws.cproject.yml", name = "BUF_KB * 1024" }' in text
    assert blocking(project, {"kws/kws.cproject.yml": ("64", "1")}) == ARENA
    assert blocking(project, {"kws/kws.cproject.yml": ("64", "32")}) == PASSES
    assert blocking(project, {"kws/src/copy.cpp": y256}) == PASSES
    for name in ("kws/src/net_vela_H128.tflite.cpp", "kws/src/net.tflite.cpp"):
        assert blocking(project, {name: y256}) >= TARGET


def test_models_in_a_folder_of_the_applications_name(project):
    arenas = (
        "\n#define LARGE 0\n#if LARGE\n#define BYTES 900000\n#else\n#define BYTES 30000\n#endif"
    )
    files = {
        "app/detect/detect.mk": "",
        "app/detect/run.cpp": main("address", "BYTES", ["EthosU"], arenas),
        "app/cpu/cpu.mk": "",
        "app/cpu/run.cpp": main(ops=["EthosU", *CPU_OPS]),
        "app/cpu/net.cc": array(zoo.GOOD),
        "zoo/detect/small_0x2000.tflite": compiled(),
        "zoo/detect/large_0x2000.tflite": compiled(zoo.wide()),
    }
    text, output = initialised(project, files)
    assert "detect: the arena of `large_0x2000.tflite` is only a comment" in output
    assert "waivers" not in text
    assert project.check().result("cortex-m55", "app/cpu/net.cc")
    assert blocking(project, {"app/detect/run.cpp": ("BYTES 30000\n", "BYTES 90\n")}) == ARENA
    assert blocking(project, {"app/detect/new.cc": array(compiled(zoo.wide()))}) == ARENA
    assert blocking(project, {"zoo/detect/small_2027.tflite": compiled()}) == PASSES
    assert blocking(project, {"mlia-gate.toml": ("# rules.max-arena", "rules.max-arena")}) == ARENA


def test_a_new_folder_beside_those_of_one_application_gets_its_limits(project):
    files = {
        "firmware/Makefile": "",
        "firmware/main.cc": main("address"),
        "models/kws/net.tflite": zoo.GOOD,
        "models/wand/net.tflite": RETRAINED,
    }
    initialised(project, files)
    assert not project.check()["warnings"]
    assert blocking(project, {"models/faces/net.tflite": zoo.GOOD}) == PASSES
    assert blocking(project, {"models/faces/net.tflite": zoo.wide()}) == ARENA
    assert blocking(project, {"models/faces.tflite": zoo.wide()}) == ARENA


def test_a_new_folder_beside_those_of_two_applications_gets_the_limits_of_neither(project):
    files = {}
    for name in ("kws", "wand"):
        files |= {f"apps/{name}/Makefile": "", f"apps/{name}/main.cc": main("address")}
        files[f"zoo/{name}/net.tflite"] = zoo.GOOD
    initialised(project, files)
    assert blocking(project, {"zoo/kws/large.tflite": zoo.wide()}) == ARENA
    assert blocking(project, {"zoo/faces/large.tflite": zoo.wide()}) == PASSES


def test_the_first_model_of_an_application_is_checked(project):
    files = {
        "door/Makefile": "",
        "door/main.cc": main(),
        "door/model.cc": array(zoo.GOOD),
        "bell/Makefile": "",
        "bell/main.cc": main(),
    }
    _, output = initialised(project, files)
    assert "No model was found for `bell`. A model that you add there needs an override" in output
    assert not project.check()["warnings"]
    assert blocking(project, {"bell/model.cc": array(zoo.GOOD)}) == {"keeps-limits"}
    assert "tflm-kernels" in blocking(project, {"bell/model.cc": array(zoo.hybrid())})


def test_a_model_that_two_applications_share_meets_the_limits_of_both(project):
    files = {
        "common/net.cc": array(zoo.GOOD, "g_net"),
        "door/CMakeLists.txt": "add_executable(door main.cc ../common/net.cc)",
        "door/main.cc": main("g_net", "60000"),
        "bell/CMakeLists.txt": "add_executable(bell main.cc ../common/net.cc)",
        "bell/main.cc": main("g_net", "50000"),
    }
    text, _ = initialised(project, files)
    assert set(tomllib.loads(text)["profiles"]) == {"door-cortex-m", "bell-cortex-m"}
    assert blocking(project, {}) == PASSES
    assert blocking(project, {"door/main.cc": ("60000", "60")}) == ARENA
    assert blocking(project, {"bell/main.cc": ("50000", "60")}) == ARENA
    assert blocking(project, {"bell/main.cc": (calls(["Conv2D"]), "")}) == RESOLVER


def test_boards_that_list_their_models_and_compile_them(project, pinned):
    pinned("4.2.0")
    listing = json.dumps({"entries": [{"path": "{TOP}/lib/models/net.tflite"}]})
    heap = main("data", ops=["EthosU", *CPU_OPS]).split("void setup")[1]
    options = "--accelerator-config ethos-u55-64 \\\n --system-config Doorbell --memory-mode Shared"
    files = {
        "lib/models/net.tflite": zoo.GOOD,
        "lib/ml/backend.cc": "void run" + heap.replace("kArenaSize", "size"),
        "boards/M7/board.mk": "CPU=cortex-m7\nPORT=stm32\n",
        "boards/M7/romfs.json": listing,
        "boards/NPU/board.mk": "CPU=cortex-m55\nPORT=alif\n",
        "boards/NPU/romfs.json": listing,
        "ports/alif/port.mk": f'VELA_ARGS="{options}"\n',
        "tools/vela.ini": INI,
        "uv.lock": '[[package]]\nname = "ethos-u-vela"\nversion = "4.2.0"\n',
    }
    policy = tomllib.loads(initialised(project, files)[0])
    assert policy["targets"] == ["cortex-m7", "ethos-u55-64-board"]
    assert policy["vela-version"] == "4.2.0"
    assert policy["profiles"]["ethos-u55-64-board"] == {
        "accelerator": "ethos-u55-64",
        "vela-config": "tools/vela.ini",
        "system-config": "Doorbell",
        "memory-mode": "Shared",
    }
    assert {"min-npu-ratio", "tosa-compatible", "no-new-cpu-ops"} <= policy["rules"].keys()
    assert blocking(project, {"lib/ml/backend.cc": (calls(["Conv2D"]), "")}) == RESOLVER
    assert "no-new-cpu-ops" in blocking(project, {"lib/models/net.tflite": zoo.REGRESSED})
    for_the_npu = compiled(npu="ethos-u55-64")
    assert blocking(project, {"lib/models/net.tflite": for_the_npu}) >= TARGET


def manifest(size):
    return json.dumps({"micro": {"tensor_arena_size": size}})


def test_manifests_and_a_core_that_is_not_known(project):
    model = zoo.per_channel_dense()
    project.write("m.tflite", model), project.policy("max-arena = 99999", targets=["cortex-m4"])
    size = project.check().result("cortex-m4")["metrics"]["arena_needed_bytes"]
    (project.path / "m.tflite").unlink(), (project.path / "mlia-gate.toml").unlink()
    files = {"models/old.tflite": zoo.GOOD, "models/v2/hey.tflite": model}
    text, output = initialised(project, files | {"models/v2/hey.json": manifest(size)})
    assert "cortex-m4 is a guess" in output and "waivers" not in text
    assert blocking(project, {"models/v2/hey.json": manifest(size - 64)}) == ARENA
    added = {"models/v2/next.tflite": model}
    assert blocking(project, added | {"models/v2/next.json": manifest(size)}) == PASSES
    assert blocking(project, added | {"models/v2/next.json": manifest(100)}) == ARENA
    moved_on = {"models/v3/next.tflite": model, "models/v3/next.json": manifest(100)}
    assert blocking(project, moved_on) == ARENA
    assert blocking(project, moved_on | {"models/v3/next.json": manifest(size)}) == PASSES
    assert blocking(project, {"models/copy.tflite": zoo.GOOD}) == PASSES
    assert "max-arena-growth" in blocking(project, {"models/old.tflite": classifier(filters=64)})


def test_zephyr_with_an_option_for_the_arena_and_a_branch_in_the_resolver(project):
    source = main(arena="ARENA", ops=["EthosU"]).replace(
        "  static tflite::MicroInterpreter",
        "#ifdef CONFIG_APP_CONV\nresolver.AddConv2D();\n#endif\nstatic tflite::MicroInterpreter",
    )
    files = {
        "app/CMakeLists.txt": "target_compile_definitions(app PRIVATE ARENA=CONFIG_APP_ARENA)\n",
        "app/Kconfig": 'config APP_ARENA\n\tint "Arena"\n\tdefault 65536\n',
        "app/prj.conf": "CONFIG_APP_CONV=y\nCONFIG_ETHOS_U55_128=y\n",
        "app/src/main.cpp": source,
        "app/src/model.cc": array(compiled(zoo.REGRESSED)),
        "app/train/net.tflite": zoo.REGRESSED,
    }
    text, _ = initialised(project, files)
    assert overrides(text)[0]["rules"]["max-arena"] == {
        "from": "app/prj.conf",
        "name": "CONFIG_APP_ARENA",
    }
    assert overrides(text)[0]["rules"]["op-resolver"]["defines"] == ["CONFIG_APP_CONV"]
    assert blocking(project, {"app/Kconfig": ("65536", "64")}) == ARENA
    assert (
        blocking(project, {"app/prj.conf": ("CONFIG_ETHOS", "CONFIG_APP_ARENA=64\nCONFIG_ETHOS")})
        == ARENA
    )
    stale = {"app/train/net.tflite": classifier(stride=4, seed=5)}
    assert blocking(project, stale) == {"up-to-date"}


def test_a_resolver_that_lies_under_a_macro_whose_setting_is_not_seen(project):
    header = "class Net {\n  tflite::MicroMutableOpResolver<8> ops;\n};\n"
    source = f"bool Net::Enlist() {{\n{calls(CPU_OPS, 'ops.')}}}\n"
    files = {
        "Makefile": "NETWORK = CNN\nCFLAGS += -D$(NETWORK)\nSOURCES = nn/CNN/net.cc\n",
        "nn/CNN/net.h": f"#ifdef CNN\n{header}#endif\n",
        "nn/CNN/net.cc": f'#include "net.h"\n#ifdef CNN\n{source}#endif\n',
        "model.cc": array(zoo.GOOD),
    }
    initialised(project, files)
    assert blocking(project, {}) == PASSES
    assert blocking(project, {"nn/CNN/net.cc": ("ops.AddConv2D();", "")}) == RESOLVER


def test_the_two_pools_of_executorch(project):
    pools = "CONFIG_EXECUTORCH_METHOD_ALLOCATOR_POOL_SIZE=700000\n"
    pools += "CONFIG_EXECUTORCH_TEMP_ALLOCATOR_POOL_SIZE=600000\n"
    initialised(project, {"app/prj.conf": pools, "app/kws.pte": exported()})
    assert blocking(project, {"app/prj.conf": ("700000", "7")}) == ARENA
    assert blocking(project, {"app/prj.conf": ("600000", "6")}) == {"max-temp-pool"}


def export(number, arena):
    name = f"learn_{number}"
    return f"const size_t {name}_arena_size = {arena};\n{array(zoo.GOOD, name)}"


def test_an_export_that_brings_its_arena_and_its_sdk(project):
    resolver = "#define OPS static tflite::MicroMutableOpResolver<9> resolver; \\\n"
    files = {
        "app/Makefile": "CFLAGS += -mcpu=cortex-m4\n",
        "app/export/learn_5.h": export(5, 60000),
        "app/export/resolver.h": resolver + calls(CPU_OPS).replace("\n", " \\\n") + "\n",
        "app/some-sdk/tensorflow/lite/micro/micro_interpreter.h": "",
        "app/some-sdk/engine/run.h": main(arena="16", ops=["Pad"]),
    }
    text, _ = initialised(project, files)
    assert tomllib.loads(text)["targets"] == ["cortex-m4"]
    assert blocking(project, {"app/export/learn_5.h": ("60000", "60")}) == ARENA
    assert blocking(project, {"app/export/resolver.h": ("AddConv2D", "AddPad")}) == RESOLVER
    again = {"app/export/learn_5.h": None}
    assert blocking(project, again | {"app/export/learn_7.h": export(7, 50000)}) == PASSES
    assert blocking(project, again | {"app/export/learn_7.h": export(7, 50)}) == ARENA


def test_models_that_the_build_makes(project):
    option = 'USER_OPTION(${use_case}_BUF_SZ "The arena"\n    0x10000\n    STRING)\n'
    files = {
        ".gitignore": "downloads\nscratch\n",
        "use_case/kws/usecase.cmake": option + "set(MODEL downloads/kws/net_vela_${NPU}.tflite)\n",
        "use_case/kws/src/main.cc": main("GetModelPointer()", "BUF_SZ", ["EthosU"]),
        "downloads/kws/net_vela_H128.tflite": compiled(),
        "scratch/try.tflite": zoo.GOOD,
    }
    text, output = initialised(project, files)
    assert tomllib.loads(text)["models"] == ["downloads/kws/**/*.tflite"]
    assert "`base-dir`" in text and "# Build your models here" in output
    assert "pattern = " in text and "same-io-shapes" not in text
    assert blocking(project, {}) == PASSES
    assert blocking(project, {"use_case/kws/usecase.cmake": ("0x10000", "0x10")}) == ARENA
    other = {"downloads/kws/net_vela_H128.tflite": compiled(OTHER_PORTS)}
    assert blocking(project, other) == {"inputs", "outputs"}


def test_a_sure_tie_that_fails_today_is_waived_for_that_fault_alone(project):
    ops = [op for op in CPU_OPS if op != "Reshape"]
    files = {"Makefile": "", "main.cc": main(arena="1000", ops=ops), "model.cc": array(zoo.GOOD)}
    text, output = initialised(project, files)
    arena, resolver = tomllib.loads(text)["waivers"]
    assert "over-by" in arena and resolver["up-to"] == ["RESHAPE"] and "expires" not in text
    assert "`model.cc` fails `max-arena`, which is waived" in output
    assert blocking(project, {}) == PASSES
    assert blocking(project, {"main.cc": ("1000", "900")}) == ARENA
    assert blocking(project, {"main.cc": (calls(["Conv2D"]), "")}) == RESOLVER


BRANCHES = """#if USE_LARGE
constexpr int kArenaSize = 512 * 1024;
#else
constexpr int kArenaSize = 16 * 1024;
#endif
"""


def test_a_model_of_another_branch_gets_that_branchs_arena(project):
    source = main().replace("constexpr int kArenaSize = 64 * 1024;", BRANCHES)
    files = {
        "app/Makefile": "CFLAGS += -DUSE_LARGE=0\n",
        "app/main.cc": source,
        "app/small.tflite": zoo.GOOD,
        "app/large.tflite": zoo.wide(),
    }
    text, _ = initialised(project, files)
    assert "waivers" not in text
    assert blocking(project, {"app/main.cc": ("512 * 1024", "32 * 1024")}) == ARENA
    assert blocking(project, {"app/main.cc": ("16 * 1024", "16")}) == ARENA
    assert blocking(project, {"app/main.cc": ("512 * 1024", "500 * 1024")}) == PASSES


def test_each_environment_of_platformio_has_its_arena(project):
    section = "[env:{}]\nbuild_flags = -DARENA_SIZE={}\n"
    files = {
        "platformio.ini": section.format("nano", 50000) + section.format("giga", 90000),
        "src/main.cpp": main(arena="ARENA_SIZE"),
        "src/model.cpp": array(zoo.GOOD),
    }
    text, _ = initialised(project, files)
    assert list(tomllib.loads(text)["profiles"]) == ["build-cortex-m", "build-2-cortex-m"]
    assert blocking(project, {"platformio.ini": ("50000", "50")}) == ARENA
    assert blocking(project, {"platformio.ini": ("90000", "90")}) == ARENA
    first = ("[env:nano]", section.format("new", 70000) + "[env:nano]")
    assert blocking(project, {"platformio.ini": first}) == PASSES


def test_an_arena_in_the_header_of_each_array(project):
    files = {"app/Makefile": "", "app/main.cc": main("chosen", "size")}
    for name, model in (("kws", zoo.GOOD), ("wand", RETRAINED)):
        files[f"app/{name}.cc"] = array(model, f"g_{name}")
        files[f"app/{name}.h"] = "#define MODEL_ARENA_SIZE 50000\n"
    files["app/main.cc"] = files["app/main.cc"].replace("kArenaSize", "MODEL_ARENA_SIZE")
    files["app/main.cc"] = files["app/main.cc"].replace(
        "constexpr int MODEL_ARENA_SIZE = size;", ""
    )
    initialised(project, files)
    for name in ("kws", "wand"):
        assert blocking(project, {f"app/{name}.h": ("50000", "50")}) == ARENA


def test_a_model_of_another_project_is_not_tied_to_the_only_application(project):
    files = {
        "firmware/Makefile": "",
        "firmware/main.cc": main("address"),
        "models/kws.tflite": zoo.GOOD,
        "desktop/CMakeLists.txt": "project(viewer)\n",
        "desktop/large.tflite": zoo.wide(),
    }
    text, _ = initialised(project, files)
    assert "waivers" not in text
    report = project.check()
    assert report.checks("max-arena", "models/kws.tflite")
    assert not report.checks("max-arena", "desktop/large.tflite")


def test_an_array_that_the_build_makes(project):
    files = {
        ".gitignore": "generated/\n",
        "Makefile": "SOURCES = main.cc generated/model.cc\n",
        "main.cc": main(),
        "generated/model.cc": array(zoo.GOOD),
    }
    initialised(project, files)
    assert blocking(project, {"main.cc": ("64 * 1024", "64")}) == ARENA


def test_a_shipping_model_that_only_trips_an_assertion(project):
    net = Net()
    model = net.build(net.dense(net.input([1, 16]), weights=net.weights((4, 16), zero_point=3)))
    files = {"Makefile": "CFLAGS = -mcpu=cortex-m4", "main.cc": main(), "model.cc": array(model)}
    text, output = initialised(project, files)
    assert list(tomllib.loads(text)["profiles"].values()) == [
        {"cpu": "cortex-m4", "assertions": False}
    ]
    assert "would halt at an assertion" in output and "waivers" not in text


POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9000\n"


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("b.tflite", POINTER, "Run `git lfs pull` first"),
        ("b.tflite.dvc", "outs:\n- md5: 00\n  path: b.tflite\n", "Run `dvc pull` first"),
    ],
)
def test_a_model_that_is_not_pulled_stops_init(project, name, content, advice):
    project.write("a.tflite", zoo.GOOD), project.write(name, content), project.commit()
    assert advice in project.run("init").stderr
    assert not (project.path / "mlia-gate.toml").exists()


def test_a_coarser_output_is_blocked(project):
    initialised(project, {"models/a.tflite": zoo.coarse_output(0.01)})
    change = {"models/a.tflite": None, "models/b.tflite": zoo.coarse_output(0.9)}
    assert blocking(project, change) == {"max-output-scale-growth"}


MLOPS = """solution:
  mlops:
    npu:
      type: Ethos-U85
      macs: 512  # of the board
    vela:
      memory: Shared_Sram
"""
SIGNS = {
    "nothing": ({}, ["cortex-m"]),
    "a core": ({"Makefile": "CFLAGS = -mcpu=cortex-m33"}, ["cortex-m33"]),
    "Kconfig": (
        {"prj.conf": "CONFIG_ARM_ETHOS_U55_64=y\nCONFIG_ETHOS_U85_256=n"},
        ["ethos-u55-64"],
    ),
    "mlops": ({"a.csolution.yml": MLOPS}, ["ethos-u85-512-board"]),
    "a name": ({"CMakeLists.txt": "set(MODEL net_vela_Y512.tflite)"}, ["ethos-u65-512"]),
    "a variable": (
        {"Makefile": "NPU ?= ethos-u55-32\nall:\n\tvela --accelerator-config $(NPU)"},
        ["ethos-u55-32"],
    ),
    "a comment": ({"build.sh": "# vela --accelerator-config ethos-u55-32"}, ["cortex-m"]),
    "a resolver": ({"main.cc": main("address", ops=["EthosU"])}, ["ethos-u55-256"]),
}


@pytest.mark.parametrize(("files", "targets"), SIGNS.values(), ids=SIGNS)
def test_the_target_of_an_uncompiled_file(project, files, targets):
    text, _ = initialised(project, files | {"models/net.tflite": zoo.GOOD})
    assert tomllib.loads(text)["targets"] == targets
