"""Small firmware repositories, laid out as vendors lay theirs out."""

import functools
import tempfile
import tomllib
from pathlib import Path

import zoo
from builder import classifier

CPU_OPS = ("Conv2D", "AveragePool2D", "Mean", "Reshape", "FullyConnected", "Softmax", "MaxPool2D")
RETRAINED = classifier(seed=5)
OTHER_PORTS = zoo.wide(size=8, filters=4)


@functools.cache
def compiled(model=zoo.GOOD, npu="ethos-u55-128"):
    with tempfile.TemporaryDirectory() as folder:
        return zoo.vela(model, Path(folder), npu)[0]


def calls(ops, access="resolver."):
    return "".join(f"  {access}Add{op}();\n" for op in ops)


def main(model="g_model", arena="64 * 1024", ops=CPU_OPS, top=""):
    """The usual form: one file with the arena, the resolver and the interpreter."""
    return f"""{top}
constexpr int kMaxArenaSize = 999999;
constexpr int kArenaSize = {arena};
alignas(16) static uint8_t tensor_arena[kArenaSize];
void setup() {{
  memset(tensor_arena, 0, kMaxArenaSize);
  const tflite::Model* model = tflite::GetModel({model});
  static tflite::MicroMutableOpResolver<12> resolver;
{calls(ops)}  static tflite::MicroInterpreter engine(model, resolver, tensor_arena, kArenaSize);
}}
"""


def in_a_namespace(model, scope):
    array = zoo.as_c_array(model, "nn_model")
    getter = "const uint8_t* GetModelPointer() { return nn_model; }"
    return f"namespace app {{\nnamespace {scope} {{\n{array}{getter}\n}}\n}}\n"


def model_class(folder, name, ops):
    """A class whose header declares the resolver that its source fills."""
    header = f"class {name} {{\n  tflite::MicroMutableOpResolver<8> m_ops;\n}};\n"
    source = f'#include "{name}.hpp"\nbool {name}::Enlist() {{\n{calls(ops, "this->m_ops.")}}}\n'
    return {f"{folder}/include/{name}.hpp": header, f"{folder}/{name}.cpp": source}


def keil(defines, *sources):
    files = "".join(f"<FilePath>..\\{name}</FilePath>" for name in sources)
    cpu = '<Cpu>CPUTYPE("Cortex-M55")</Cpu>'
    return f'<?xml version="1.0"?>\n<Project>{cpu}\n<Define>{defines}</Define>\n{files}</Project>\n'


def initialised(project, files, *options):
    """Commit these files, run `init`, and commit its policy. Return the policy and the output."""
    for name, content in files.items():
        project.write(name, content)
    project.commit()
    done = project.run("init", *options)
    assert done.returncode == 0, done.stdout + done.stderr
    project.commit()
    return (project.path / "mlia-gate.toml").read_text(encoding="utf-8"), done.stdout


def overrides(text):
    return tomllib.loads(text)["overrides"]


def blocking(project, change):
    """Make a change, return the rules that block it, and take it back.

    A file's new content is bytes or text, a pair to replace in it, or None to delete it.
    """
    for name, new in change.items():
        path = project.path / name
        if new is None:
            path.unlink()
        elif isinstance(new, tuple):
            assert new[0] in path.read_text()
            path.write_text(path.read_text().replace(*new))
        else:
            project.write(name, new)
    report = project.check("--base", "main")
    project.git("checkout", "--", "."), project.git("clean", "-fdq")
    checks = [check for result in report["results"] for check in result["checks"]]
    rules = {check["rule"] for check in checks if check["status"] in ("fail", "error")}
    return rules | set(report["errors"])
