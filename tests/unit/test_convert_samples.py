import io

import numpy as np
import pytest

from mlia_gate.data.graph import Port
from mlia_gate.engines.convert import samples
from mlia_gate.errors import GateError

X = Port("x", "float32", (-1, 4))
TOKENS = Port("tokens", "int32", (1, 3))


def saved(*array, **arrays):
    file = io.BytesIO()
    np.save(file, *array) if array else np.savez(file, **arrays)
    return file.getvalue()


@pytest.fixture
def make(tmp_path):
    def make(inputs, content):
        (tmp_path / "data").write_bytes(content)
        return samples.make(inputs, str(tmp_path / "data"))

    return make


@pytest.mark.parametrize("kind", ["float32", "float16", "uint8", "int16", "int64", "bool"])
def test_random_samples_are_seeded_and_fit_the_input(kind):
    (first,), (second,) = (samples.make([Port("x", kind, (-1, 2, 3))], None) for _ in range(2))
    assert (first.dtype, first.shape[1:]) == (kind, (1, 2, 3))
    assert np.array_equal(first, second)


@pytest.mark.parametrize(
    ("shape", "given", "rows"),
    [
        ((-1, 4), (5, 4), (5, 1, 4)),
        ((1, 4), (5, 1, 4), (5, 1, 4)),
        ((2, 4), (5, 4), (2, 2, 4)),
        ((-1, -1, 4), (5, 7, 4), (5, 1, 7, 4)),
        ((), (5,), (5,)),
    ],
)
def test_samples_are_cut_into_whole_inputs(make, shape, given, rows):
    (array,) = make([Port("x", "float32", shape)], saved(np.ones(given)))
    assert (array.shape, array.dtype) == (rows, "float32")


def test_arrays_are_matched_by_name_unless_there_is_only_one(make):
    content = saved(tokens=np.ones((2, 3), int), x=np.ones((2, 4)), labels=np.ones(9))
    assert [array.shape for array in make([X, TOKENS], content)] == [(2, 1, 4), (2, 1, 3)]
    assert make([X], saved(anything=np.ones((2, 4))))[0].shape == (2, 1, 4)


def test_a_long_file_is_sampled_from_end_to_end(make):
    (array,) = make([X], saved(np.arange(4000.0).reshape(1000, 4)))
    assert (len(array), array.min(), array.max()) == (samples.MAX_SAMPLES, 0, 3999)


BAD = {
    r"shape \[2, 5\]. Save it as \[samples, 4\]": ([X], saved(np.ones((2, 5)))),
    r"shape \[4\]": ([X], saved(np.ones(4))),
    "no samples": ([X], saved(np.ones((0, 4)))),
    "NaN": ([X], saved(np.full((2, 4), np.nan))),
    "infinity": ([X], saved(np.full((2, 4), 1e300))),
    "uint8, but the input is float32": ([X], saved(np.ones((2, 4), "uint8"))),
    "float64, but the input is int32": ([TOKENS], saved(np.ones((2, 3)))),
    "do not fit int32": ([TOKENS], saved(np.full((2, 3), 2**40))),
    "one array, but the model's inputs are `x`, `tokens`": ([X, TOKENS], saved(np.ones((2, 4)))),
    "holds `a`, `b`": ([X], saved(a=np.ones((2, 4)), b=np.ones((2, 4)))),
    "2 and 3": ([X, TOKENS], saved(x=np.ones((2, 4)), tokens=np.ones((3, 3), int))),
    "Python objects": ([X], saved(np.array([{}]))),
    "never unpickled": ([X], saved(x=np.array([{}]))),
    "not a NumPy file": ([X], b""),
    "damaged": ([X], saved(np.ones((9, 4)))[:-8]),
    "Save it again": ([X], saved(x=np.ones((9, 4)))[:-30]),
}


@pytest.mark.parametrize("message", BAD)
def test_unusable_data_names_the_cause(make, message):
    with pytest.raises(GateError, match=f"calibration data cannot be used: .*{message}"):
        make(*BAD[message])


def test_a_missing_file_points_to_the_policy_key(tmp_path):
    with pytest.raises(GateError, match=r"No such file.*`convert.calibration`"):
        samples.make([X], str(tmp_path / "missing.npy"))
