"""The estimate against what TFLite Micro executed, and the table against its fit."""

import random

import fit_cpu_costs as fitting
import pytest

from mlia_gate.data.targets import KERNELS
from mlia_gate.engines.cpu.costs import COSTS
from mlia_gate.engines.cpu.price import price

each_build = pytest.mark.parametrize("build", KERNELS)


@pytest.fixture(scope="module")
def data(shared):
    return fitting.load(shared)


def test_the_shipped_table_is_what_the_script_fits(data):
    for build, paths in fitting.table(data).items():
        assert paths.keys() == COSTS[build].keys(), "run `python tools/fit_cpu_costs.py`"
        for path, costs in paths.items():
            assert COSTS[build][path] == pytest.approx(costs, rel=0.002), (build, path)


@each_build
@pytest.mark.parametrize("folder", ["corpus/", "cases/"])
def test_whole_models_are_estimated_closely(shared, build, folder):
    by_model = fitting.model_errors(shared, build)
    errors = [error for name, error in by_model.items() if name.startswith(folder)]
    median, nine_in_ten, worst = fitting.summary(errors)
    assert len(errors) > 20
    assert median <= 0.02 and nine_in_ten <= 0.1 and worst <= 0.5, by_model


@each_build
def test_what_a_compiled_model_leaves_to_the_cpu_is_within_a_tenth(shared, build):
    errors = fitting.model_errors(shared, build)
    assert abs(errors["corpus/himax/kwt1_relu_mfcc_fvp_aligned_vela.tflite"]) <= 0.1


def test_whole_models_lend_the_fit_only_operators_that_occur_nowhere_else(data):
    single = {id(record) for record in data["sweep"]}
    lent = {record["op"] for record in fitting.records_to_fit(data) if id(record) not in single}
    others = {type for type in lent if not type.startswith("Signal")}
    assert others == {"ASSIGN_VARIABLE", "CALL_ONCE", "READ_VARIABLE", "SHAPE", "VAR_HANDLE"}


@each_build
@pytest.mark.parametrize("errors_of", [fitting.held_out_errors, fitting.extrapolated_errors])
def test_operators_that_the_fit_has_not_seen_are_estimated_closely(data, build, errors_of):
    paths = fitting.rows_by_path(data, build).values()
    median, nine_in_ten, _ = fitting.summary([e for rows in paths for e in errors_of(rows)])
    assert median <= 0.01 and nine_in_ten <= 0.1


@each_build
def test_a_term_that_follows_no_loop_is_dropped_or_weighs_nothing(data, build):
    chance = random.Random(0)
    for path, rows in fitting.rows_by_path(data, build).items():
        if len(rows) >= 50:
            noise = [{"noise": chance.randrange(1000)} for _ in rows]
            noisy = [row._replace(terms=row.terms | n) for row, n in zip(rows, noise, strict=True)]
            most = 1000 * fitting.fit(noisy).get("noise", 0)
            assert most < 0.01 * sorted(row.instructions for row in rows)[len(rows) // 2], path


@each_build
def test_a_saturated_activation_is_costed_as_unsaturated(data, build):
    saturated = [r for r in data["sweep"] if r.get("options", {}).get("inputScale", 0) >= 1]
    assert len(saturated) == 9
    assert all(price(fitting.call_of(r, build))[0] > 1.9 * r[build] for r in saturated)
