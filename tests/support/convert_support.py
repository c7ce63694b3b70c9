"""Build and convert Keras and SavedModel files, always outside pytest's own process."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import msgspec
import pytest
from conftest import need

from mlia_gate.data.facts import Conversion
from mlia_gate.engines import convert, installed
from mlia_gate.system import workers
from mlia_gate.system.contents import Snapshot

MEMORY = 8 << 30
_built = []


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    """The folder that convert_models.py fills. Several test files share the one build."""
    need(installed.tensorflow_version(), "TensorFlow")
    if not _built:
        folder = tmp_path_factory.mktemp("sources")
        done = subprocess.run(
            [sys.executable, Path(__file__).with_name("convert_models.py"), folder],
            env=os.environ | {"KERAS_BACKEND": "tensorflow", "KERAS_HOME": os.devnull},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        _built.append(folder)
    return _built[0]


def _preload():
    convert.preload()
    assert threading.active_count() == 1, "the worker can no longer be forked"


def convert_all(requests):
    """Map each key of `{key: (path, quantization, calibration)}` to a Conversion or an Unknown."""
    jobs = [
        workers.Job(
            "TensorFlow",
            convert.convert,
            (Snapshot(str(path)), mode, data and Snapshot(str(data))),
            300,
            MEMORY,
        )
        for path, mode, data in requests.values()
    ]
    answers = dict(workers.run_preloaded(jobs, 2, _preload, tick=lambda: None))
    return {
        key: msgspec.msgpack.decode(answers[index], type=Conversion)
        if isinstance(answers[index], bytes)
        else answers[index]
        for index, key in enumerate(requests)
    }
