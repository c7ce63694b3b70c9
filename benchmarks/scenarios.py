"""Build a git repository for each feature, at its usual size and at ten times that.

    scenarios.py FOLDER CORPUS

Each has its base committed, and a change staged. It needs the gate's own environment.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tests/support"))
import programs
import zoo
from builder import Net, classifier

Files = dict[str, bytes | str]
Scenario = Callable[[int, int], Files]  # from a size, and 0 for the base or 1 for the change
SCENARIOS: list[tuple[str, int, Scenario]] = []
U55 = "ethos-u55-128"


def scenario(name: str, usual: int) -> Callable[[Scenario], None]:
    return lambda function: SCENARIOS.append((name, usual, function))


def policy(rules: str, models: str = "**/*.tflite", targets: str = U55, top: str = "") -> Files:
    head = f"models = {models.split()}\ntargets = {targets.split()}\n{top}"
    return {"mlia-gate.toml": f"{head}\n[rules]\n{rules}"}


def retrained(count: int, version: int, folder: str = "models") -> Files:
    return {f"{folder}/m{n}.tflite": classifier(seed=2 * n + version) for n in range(count)}


@scenario("{} models with an arena and a resolver in C++", 5)
def firmware(count: int, version: int) -> Files:
    rules = 'max-arena = { from = "src/{stem}.cc", name = "kArena", defines = [] }\n'
    rules += 'op-resolver = { from = "src/{stem}.cc", defines = [] }'
    main = '#include "board.h"\nconstexpr int kArena = ARENA_KIB * 1024;\n'
    main += "".join(f"int step{n}(int x) {{ return x + PIN_{n}; }}\n" for n in range(300))
    main += "void setup() { static tflite::MicroMutableOpResolver<1> ops; ops.AddEthosU(); }\n"
    header = "".join(f"#define PIN_{n} ({n} << 2)\n" for n in range(2000))
    sources = {f"src/m{n}.cc": main for n in range(count)}
    board = {"src/board.h": f"{header}#define ARENA_KIB {64 + version}\n"}
    return policy(rules) | retrained(count, 0) | sources | board


def applications(count: int, version: int, name: str, limit: str, text: str) -> Files:
    """Give each model a folder, with a long build file whose arena the change makes larger."""
    files = policy(f'max-arena = {{ from = "{{folder}}/{name}", {limit} }}')
    filler = "".join(f"CONFIG_OTHER_{n}=1\n" for n in range(500)) * (name != "CMakeLists.txt")
    for n in range(count):
        files[f"apps/{n}/m.tflite"] = classifier(seed=n)
        files[f"apps/{n}/{name}"] = filler + text.format(65536 + version)
    return files


@scenario("{} applications with an arena in CMake", 5)
def cmake(count: int, version: int) -> Files:
    text = "".join(f"set(OTHER_{n} 1)\n" for n in range(500)) + "set(ARENA {})\n"
    return applications(count, version, "CMakeLists.txt", 'name = "ARENA"', text)


@scenario("{} applications with an arena in Zephyr", 5)
def zephyr(count: int, version: int) -> Files:
    return applications(count, version, "prj.conf", 'name = "CONFIG_ARENA"', "CONFIG_ARENA={}\n")


@scenario("{} applications with a `pattern`", 5)
def pattern(count: int, version: int) -> Files:
    return applications(count, version, "app.mk", "pattern = 'ARENA=(\\w+)'", "ARENA={}\n")


@scenario("{} applications with an arena in an ELF file", 5)
def elf(count: int, version: int) -> Files:
    code = "".join(f"int step{n}(int x) {{ return x + {n}; }}\n" for n in range(5000))
    with tempfile.NamedTemporaryFile() as built:
        source = f"{code}char arena[{65536 + version}] = {{0}};".encode()
        subprocess.run(["gcc", "-xc", "-shared", "-o", built.name, "-"], input=source, check=True)
        program = Path(built.name).read_bytes()
    files = applications(count, version, "app.elf", 'name = "arena"', "")
    return files | {name: program for name in files if name.endswith(".elf")}


@scenario("{} models with their time on a Cortex-M, and a waiver each", 5)
def cpu_time(count: int, version: int) -> Files:
    board = '[profiles.m4]\ncpu = "cortex-m4"\ncpu-clock = "64 MHz"\ncycles-per-instruction = 2'
    rules = 'max-latency = "1 s"\nmax-cpu-instructions-growth = "5%"\nmax-cpu-instructions = 1\n'
    rules += 'max-output-scale-growth = "700%"\n'
    for n in range(count):
        rules += f'[[waivers]]\nmodel = "models/m{n}.tflite"\nrule = "max-cpu-instructions"\n'
        rules += 'up-to = 100_000_000\nreason = "Known"\n'
    return policy(rules, targets="m4", top=board) | retrained(count, version)


@scenario("{} models, each with Vela's output and a C array", 2)
def generated(count: int, version: int) -> Files:
    files = policy("aligned-const-array = true\nmax-cpu-ops = 0", "models/*")
    for name, model in retrained(count, version).items():
        with tempfile.TemporaryDirectory() as folder:
            compiled, stem = zoo.vela(model, Path(folder))[0], name.removesuffix(".tflite")
        files |= {name: model, f"{stem}_vela.tflite": compiled}
        files[f"{stem}_vela.cc"] = zoo.as_c_array(compiled)
    return files


@scenario("{} models in a total, with their ports and MACs", 10)
def total(count: int, version: int) -> Files:
    rules = 'inputs = ["int8[1, *, *, 3]"]\nsame-io-shapes = true\nmax-macs-growth = "5%"\n'
    rules += '[[totals]]\nname = "all"\nmodels = ["models/*"]\nmax-flash = "9 MiB"'
    return policy(rules) | retrained(count, version)


@scenario("{} operators on `cortex-m`, with arena and kernels", 500)
def micro(count: int, version: int) -> Files:
    net = Net(version)
    x = net.input([1, 8, 8, 8])
    for _ in range(count):
        x = net.conv(x)
    rules = 'max-arena = "9 MiB"\ntflm-kernels = true'
    return policy(rules, targets="cortex-m") | {"m.tflite": net.build(x)}


@scenario("{} ExecuTorch programs of 400 kB and 100 kernels", 5)
def executorch(count: int, version: int) -> Files:
    kernels = [programs.QUANTIZE, programs.DEQUANTIZE, "aten::relu.out"]
    files = policy(f'executorch-kernels = {kernels}\nmax-arena = "1 MiB"', "*.pte")
    for n in range(count):
        size = 400_000 + 16 * (2 * n + version)
        files[f"m{n}.pte"] = programs.exported(*kernels[2:] * 98, weights=size)
    return files


@scenario("Accuracy of `vww_96_int8` on {} samples", 100)
def accuracy(count: int, version: int) -> Files:
    x = np.random.default_rng(0).random((count, 96, 96, 3), dtype=np.float32)
    with tempfile.TemporaryFile() as file:
        np.savez(file, x=x, y=np.zeros(count))
        file.seek(0)
        samples = file.read()
    model = Path(sys.argv[2], "mlperf-tiny/vww_96_int8.tflite").read_bytes() + bytes(4 * version)
    rules = 'min-accuracy = 0\nmax-accuracy-drop = "1%"'
    return policy(rules, top='samples = "s.npz"') | {"s.npz": samples, "m.tflite": model}


@scenario("{} models in TFLite Micro and XNNPACK", 2)
def runtimes(count: int, version: int) -> Files:
    rules = 'tflm-matches-litert = true\nmin-xnnpack-ratio = "1%"'
    return policy(rules, targets="cortex-m55 cortex-a") | retrained(count, version)


@scenario("{} models with Vela 4.2.0 pinned", 2)
def pinned(count: int, version: int) -> Files:
    rules = 'max-sram-growth = "5%"'
    return policy(rules, top='vela-version = "4.2.0"') | retrained(count, version)


@scenario("{} models in Git LFS, moved and retrained", 8)
def lfs(count: int, version: int) -> Files:
    files = policy("no-new-cpu-ops = true") | {".gitattributes": "*.tflite filter=lfs -text\n"}
    return files | retrained(count, version, f"v{version}")


@scenario("One model among {} C files under `**/*`", 2000)
def sdk(count: int, version: int) -> Files:
    code = "".join(f"int step{n}(int x) {{ return x + {n}; }}  // adds\n" for n in range(200))
    files = {f"sdk/{n // 50}/{n}.c": f'#include "{n}.h"\n{code}' for n in range(count)}
    return policy("no-new-cpu-ops = true", "**/*") | files | retrained(1, version)


def build(folder: Path, scenario: Scenario, size: int) -> None:
    def git(*args: str) -> None:
        subprocess.run(["git", *args], cwd=folder, check=True, stdout=subprocess.DEVNULL)

    def stage(files: Files) -> None:
        for name, data in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
        git("add", "--all")

    folder.mkdir(parents=True)
    git("init", "--quiet")
    git("lfs", "install", "--local")
    base, change = scenario(size, 0), scenario(size, 1)
    stage(base)
    git("-c", "user.name=b", "-c", "user.email=b@example.invalid", "commit", "-qm.")
    for name in base.keys() - change.keys():
        (folder / name).unlink()
    stage(change)


def main(top: Path) -> None:
    index = {}
    for name, usual, function in SCENARIOS:
        for size in (usual, 10 * usual):
            build(top / (folder := f"{function.__name__}{size}"), function, size)
            index[name.format(f"{size:,}")] = folder
    (top / "index.json").write_text(json.dumps(index))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
