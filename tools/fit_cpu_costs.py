"""Fit what each loop of TFLite Micro's kernels costs, and write `mlia_gate/engines/cpu/costs.py`.

    python tools/fit_cpu_costs.py [FOLDER]            write the table
    python tools/fit_cpu_costs.py [FOLDER] --errors   print how far it is off, and write nothing

FOLDER holds `data/cpu_instructions.json`, `corpus/` and `cases/`. The default is MLIA_GATE_CORPUS.
"""

import argparse
import json
import os
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from mlia_gate.data.graph import ABSENT, Operator, Tensor
from mlia_gate.data.targets import KERNELS, Kernels
from mlia_gate.engines.cpu import estimate
from mlia_gate.engines.cpu.call import Call, Terms
from mlia_gate.engines.cpu.loops import LOOPS, loops_of
from mlia_gate.engines.cpu.price import priced
from mlia_gate.formats.tflite.reader import read
from mlia_gate.formats.tflite.schema import NUMBER_INPUTS

TABLE = Path(__file__).parent.parent / "mlia_gate/engines/cpu/costs.py"
FITTED_MODEL = "corpus/tflite-micro/audio_preprocessor_int8.tflite"
# Above this input scale, the counts of LOGISTIC, TANH and SOFTMAX leave out saturated elements.
UNSATURATED = 0.05
# Where the counts leave it open, a call is taken to cost this. The weight makes it a weak hint.
USUAL_CALL, USUAL_CALL_WEIGHT = 250, 2e-5
# A term stays only if the error on rows that were left out is this much larger without it.
LEAST_GAIN = 1.02
FOLDS = 10

Record = dict[str, Any]
Costs = dict[str, float]


class Row(NamedTuple):
    terms: Terms
    instructions: int


def load(folder: Path) -> Record:
    data: Record = json.loads((folder / "data/cpu_instructions.json").read_text())
    return data


def _tensor(text: str | None) -> tuple[Tensor, list[int]]:
    """Read a tensor such as `int8[8,3,3,3]cp`, and the values of one such as `int32[2]=[1,2]`."""
    if text is None:
        return ABSENT, []
    found = re.fullmatch(r"(\w+)(\[.*?\])(c?)(p?)(?:=(\[.*\]))?", text)
    assert found, text
    type, sides, constant, per_channel, values = found.groups()
    shape, scales = tuple(json.loads(sides)), 2 if per_channel else 1
    tensor = Tensor("", type, shape, shape, False, scales, 1.0, 0, 0, 0, bool(constant or values))
    return tensor, json.loads(values or "[]")


def call_of(record: Record, build: Kernels) -> Call:
    """Make the call that the gate would read from a file with this operator."""
    type, options = record["op"], record.get("options", {})
    inputs = [_tensor(text) for text in record["in"]]
    given = inputs[NUMBER_INPUTS.get(type, slice(0))]
    operator = Operator(
        *(0, 0, type, "", False),
        inputs=tuple(range(len(inputs))),
        outputs=tuple(range(len(record["out"]))),
        intermediates=(),
        activation="NONE",
        calls=(),
        window=0,
        settings=bytes([options.get("adjX", False), options.get("adjY", False)]),
        strides=tuple(options.get("stride", (1, 1))),
        dilations=tuple(options.get("dilation", (1, 1))),
        numbers=tuple(options.get("filter") or (n for _, values in given for n in values)),
    )
    output, _ = _tensor(next(iter(record["out"]), None))
    if options.get("signFlip"):
        output = replace(output, zero_point=128)
    return Call(operator, [tensor for tensor, _ in inputs] + [ABSENT] * 3, output, build)


def records_to_fit(data: Record) -> list[Record]:
    """Return the single operators, and from whole models the types that occur only there."""
    # The count of an IF includes that of its branch.
    only_in_models = LOOPS.keys() - {record["op"] for record in data["sweep"]} - {"IF"}
    in_models = [op for model in data["models"].values() for op in model.get("operators", ())]
    return [
        record
        for record in data["sweep"] + [op for op in in_models if op["op"] in only_in_models]
        if record.get("options", {}).get("inputScale", 0) <= UNSATURATED
    ]


def rows_by_path(data: Record, build: Kernels) -> dict[str, list[Row]]:
    rows = defaultdict(list)
    for record in records_to_fit(data):
        if build in record:
            loops = loops_of(call_of(record, build))
            rows[loops.path].append(Row(loops.terms, record[build]))
    return rows


def _solve(rows: Sequence[Row], names: list[str]) -> tuple[Any, float]:
    """Return the costs with the least relative error, and their error on a row that is left out."""
    counts = [[row.terms.get(name, 0) / row.instructions for name in names] for row in rows]
    hint = [USUAL_CALL_WEIGHT * (name == "calls") for name in names]
    matrix = np.array([*counts, hint])
    wanted = np.array([1.0] * len(rows) + [USUAL_CALL_WEIGHT * USUAL_CALL])
    scales = np.linalg.norm(matrix, axis=0)
    inverse = np.linalg.pinv(matrix / scales, rcond=1e-9) / scales[:, None]
    costs = inverse @ wanted
    # A row's leverage says how much its error grows in a fit without it.
    leverage = np.einsum("ij,ji->i", matrix, inverse)[:-1]
    errors = (matrix @ costs - wanted)[:-1] / np.maximum(1 - leverage, 1e-6)
    has_twins = np.linalg.matrix_rank(matrix / scales, tol=1e-8) < len(names)
    return costs, np.inf if has_twins else float(np.mean(np.abs(errors)))


def fit(rows: Sequence[Row]) -> Costs:
    """Fit one path. It drops each term that has no positive cost, or does not help to predict."""
    names = sorted({name for row in rows for name, count in row.terms.items() if count})
    while True:
        costs, error = _solve(rows, names)
        # The call and one loop always stay, so that a larger layer never costs the same.
        loops = [name for name in names if name != "calls"]
        without = {name: _solve(rows, [n for n in names if n != name])[1] for name in loops}
        negative = [name for name, cost in zip(names, costs, strict=True) if cost <= 0]
        idle = [name for name in loops if without[name] <= error * LEAST_GAIN and len(loops) > 1]
        if doubtful := [name for name in negative if name != "calls"] or idle:
            names.remove(min(doubtful, key=lambda name: float(f"{without[name]:.6g}")))
        elif negative:
            names.remove("calls")
        else:
            return {name: float(f"{cost:.4g}") for name, cost in zip(names, costs, strict=True)}


def _interpreter(data: Record, build: Kernels) -> Costs:
    """Fit what an Invoke takes outside its kernels."""
    return fit(
        [
            Row({"calls": 1, "operators": len(ops)}, total - sum(op[build] for op in ops))
            for model in data["models"].values()
            if (total := model.get("total", {}).get(build)) and not model.get("control_flow")
            for ops in [model.get("operators", [])]
        ]
    )


def table(data: Record) -> dict[Kernels, dict[str, Costs]]:
    return {
        build: {path: fit(rows) for path, rows in sorted(rows_by_path(data, build).items())}
        | {estimate.INTERPRETER: _interpreter(data, build)}
        for build in KERNELS
    }


def source(costs: dict[Kernels, dict[str, Costs]]) -> str:
    lines = [
        '"""The instructions for each term of each path. tools/fit_cpu_costs.py writes it."""',
        "",
        "# ruff: noqa: E501",
        "# fmt: off",
        "COSTS: dict[str, dict[str, dict[str, float]]] = {",
    ]
    for build, paths in costs.items():
        lines.append(f'    "{build}": {{')
        for path, terms in paths.items():
            listed = ", ".join(f'"{name}": {cost:g}' for name, cost in terms.items())
            lines.append(f'        "{path}": {{{listed}}},')
        lines.append("    },")
    return "\n".join([*lines, "}", ""])


def held_out_errors(rows: Sequence[Row]) -> Iterator[float]:
    """Yield each row's error when the terms are chosen and fitted without its part of the rows."""
    for fold in range(min(FOLDS, len(rows)) if len(rows) > 1 else 0):
        costs = fit([row for place, row in enumerate(rows) if place % FOLDS != fold])
        for row in rows[fold::FOLDS]:
            yield priced(row.terms, costs) / row.instructions - 1


def extrapolated_errors(rows: Sequence[Row]) -> Iterator[float]:
    """Yield the errors on the dearest quarter of the rows, when only the others are fitted."""
    by_cost = sorted(rows, key=lambda row: row.instructions)
    cut = len(rows) - len(rows) // 4
    costs = fit(by_cost[:cut])
    return (priced(row.terms, costs) / row.instructions - 1 for row in by_cost[cut:])


def model_errors(folder: Path, build: Kernels) -> dict[str, float]:
    """Return the shipped table's error on each whole model that has work for the CPU."""
    errors = {}
    for name, model in load(folder)["models"].items():
        total = model.get("total", {}).get(build)
        if total and name != FITTED_MODEL and not model.get("control_flow"):
            graph = read((folder / name).read_bytes())
            work = estimate.cpu_work(graph, graph, [op.key for op in graph.operators()], [build])
            assert work.instructions is not None, name
            if work.layers:
                errors[name] = work.instructions / total - 1
    return errors


def summary(errors: Sequence[float]) -> tuple[float, float, float]:
    """Return the median error, the one that nine in ten are within, and the worst."""
    sizes = sorted(map(abs, errors))
    return statistics.median(sizes), sizes[-(len(sizes) // 10) - 1], sizes[-1]


def print_errors(folder: Path) -> None:
    data = load(folder)
    print(f"{'':46}count  median  9 in 10   worst")
    for build in KERNELS:
        models, paths = model_errors(folder, build), rows_by_path(data, build).values()
        groups = {
            "public models": [e for name, e in models.items() if name.startswith("corpus/")],
            "generated models": [e for name, e in models.items() if name.startswith("cases/")],
            "operators, cross-validated": [e for rows in paths for e in held_out_errors(rows)],
            "operators, extrapolated": [e for rows in paths for e in extrapolated_errors(rows)],
        }
        for title, errors in groups.items():
            figures = "".join(f"{error:8.2%}" for error in summary(errors))
            print(f"{build:12}{title:34}{len(errors):5}{figures}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Fit the costs of TFLite Micro's kernels.")
    parser.add_argument("folder", nargs="?", type=Path, default=os.environ.get("MLIA_GATE_CORPUS"))
    parser.add_argument("--errors", action="store_true", help="print the errors, and write nothing")
    arguments = parser.parse_args()
    if arguments.folder is None:
        parser.error("name the folder, or set MLIA_GATE_CORPUS")
    if arguments.errors:
        print_errors(arguments.folder)
    else:
        TABLE.write_text(source(table(load(arguments.folder))), encoding="utf-8")


if __name__ == "__main__":
    main()
