"""Convert a Keras file or a SavedModel to TFLite. Call this only inside a worker."""

import os

from mlia_gate.data.facts import Conversion, Quantization
from mlia_gate.system.contents import Snapshot

_ENVIRONMENT = {
    "KERAS_BACKEND": "tensorflow",
    "KERAS_HOME": os.devnull,  # neither read nor create ~/.keras/keras.json
    "TF_USE_LEGACY_KERAS": "0",  # tf-keras runs a Lambda layer's code even in safe mode
    "CUDA_VISIBLE_DEVICES": "-1",
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_ENABLE_ONEDNN_OPTS": "0",
    # Models run side by side, and each thread's stack counts towards the memory limit.
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_NUM_INTEROP_THREADS": "2",
    "OPENBLAS_NUM_THREADS": "1",
}


def preload() -> None:
    """Import TensorFlow and Keras but run nothing, so that the process can still be forked."""
    for name in [name for name in os.environ if name.startswith("KERAS_")]:
        del os.environ[name]
    os.environ.update(_ENVIRONMENT)
    from mlia_gate.engines.convert import pipeline  # noqa: F401, PLC0415


def convert(
    model: Snapshot, quantization: Quantization, calibration: Snapshot | None
) -> Conversion:
    """Convert one model, with the same result as in a process that has converted no other."""
    preload()
    from mlia_gate.engines.convert import pipeline  # noqa: PLC0415

    return pipeline.convert(model.path, quantization, calibration.path if calibration else None)
