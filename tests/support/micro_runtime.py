"""Ask the real `tflite-micro` package about models. It can segfault, so each try is a process."""

import importlib.util
import os
import pickle
import resource
import signal
import subprocess
import sys

from conftest import ROOT, need

ROOMY = 1 << 23


def runs(models):
    """For each model, whether it loads and `invoke()` succeeds."""
    return ask([(model, ROOMY, True) for model in models])


def loads(models, arenas=None):
    """For each model, whether it loads in its arena."""
    arenas = arenas or [ROOMY] * len(models)
    return ask([(model, arena, False) for model, arena in zip(models, arenas, strict=True)])


def ask(questions):
    """Answer each (model, arena size, whether to invoke)."""
    need(importlib.util.find_spec("tflite_micro"), "tflite-micro")
    done = subprocess.run(
        [sys.executable, "-c", "import micro_runtime; micro_runtime.serve()"],
        cwd=os.path.dirname(__file__),
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": str(ROOT / "tests")},
        input=pickle.dumps(questions),
        stdout=subprocess.PIPE,
        check=True,
    )
    return pickle.loads(done.stdout)


def serve():
    importlib.import_module("tflite_micro")
    pickle.dump([works(*question) for question in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)


def works(model, arena, invoke):
    if pid := os.fork():
        return os.waitpid(pid, 0)[1] == 0
    code = 1
    try:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.alarm(60)
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        attempt(model, arena, invoke)
        code = 0
    finally:
        os._exit(code)


def attempt(model, arena, invoke):
    import numpy as np
    from tflite_micro import runtime
    from tflite_micro.tensorflow.lite.micro.python.schema_py_generated import Model

    interpreter = runtime.Interpreter.from_bytes(model, arena_size=arena)
    if invoke:
        main = Model.GetRootAs(model).Subgraphs(0)
        for index in range(main.InputsLength()):
            port = interpreter.get_input_details(index)
            interpreter.set_input(np.ones(port["shape"], port["dtype"]), index)
        interpreter.invoke()
