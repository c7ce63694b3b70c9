"""The loops of the kernels that multiply matrices: dense and recurrent layers, and BATCH_MATMUL.

A product has `rows` of data and `units` rows of weights, which are all `depth` long.
"""

from mlia_gate.data.targets import Kernels
from mlia_gate.engines.cpu.call import Call, Loops, Terms, require, steps
from mlia_gate.engines.micro import paths
from mlia_gate.engines.micro.window import side

_VECTOR_BYTES = 16
_NARROW = 512  # the int16 products that are summed in 32 bits


def plain_product(rows: int, units: int, depth: int) -> Terms:
    return {"rows": rows, "outputs": rows * units, "products": rows * units * depth}


def narrow_and_wide(depth: int, outputs: int) -> tuple[int, Terms]:
    """Return the depth that int16 kernels take quickly, and the terms of the rest."""
    return min(depth, _NARROW), {"wide products": outputs * max(depth - _NARROW, 0)}


def helium_product(rows: int, units: int, depth: int, width: int = 1) -> Terms:
    """Helium takes four rows at once, and a vector of elements that are `width` bytes wide."""
    fours, single = rows // 4 * units, rows % 4 * units
    vectors = steps(depth * width, _VECTOR_BYTES)
    return {
        "row fours": rows // 4,
        "blocks": fours,
        "block steps": fours * vectors,
        "single outputs": single,
        "single steps": single * vectors,
    }


def dsp_product(rows: int, units: int, depth: int) -> Terms:
    """The DSP extension takes two rows by two units at once, and four elements in a step."""
    blocks, odd_row, odd_unit = (rows // 2) * (units // 2), rows % 2 * units, units % 2 * rows
    return {
        "blocks": blocks,
        "block steps": blocks * (depth // 4),
        "block leftovers": blocks * (depth % 4),
        "odd outputs": odd_row + odd_unit,
        "odd row products": odd_row * depth,
        "odd unit products": odd_unit * depth,
    }


def matrix_product(rows: int, units: int, depth: int, build: Kernels) -> Terms:
    """Return the terms of one call of CMSIS-NN's int8 product, which reads its data in place."""
    if build == "helium":
        return {"matrices": 1} | helium_product(rows, units, depth)
    terms = dsp_product(rows, units, depth)
    # Four steps are unrolled, so those that are left over cost more.
    single_steps = terms["blocks"] * (depth % 16 // 4)
    return terms | {"matrices": 1, "rolled steps": single_steps, "summed weights": units * depth}


def _vector_products(rows: int, units: int, depth: int, call: Call) -> Terms:
    """Return the terms of a product that takes one row at a time, and several units at once."""
    is_helium = call.build == "helium"
    groups, single = divmod(units, 4 if is_helium else 2)
    turns = steps(depth * (2 if call.inputs[0].type == "int16" else 1), _VECTOR_BYTES)
    turns, leftovers = (turns, 0) if is_helium else divmod(depth, 4)
    return {
        "rows": rows,
        "groups": rows * groups,
        "group steps": rows * groups * turns,
        "last units": rows * single,
        "last unit steps": rows * single * turns,
        "leftovers": rows * units * leftovers,
    }


def dense(call: Call) -> Loops:
    data, weights = call.inputs[:2]
    require(len(weights.shape) == 2)
    units, depth = weights.shape
    rows = call.output.elements // units
    require(rows * units == call.output.elements and rows * depth == data.elements)
    variant = "per channel" if data.type == "int8" and weights.scales > 1 else ""
    if weights.type == "int4":
        terms = plain_product(rows, units, depth) | {"weights": weights.elements}
        return Loops("FULLY_CONNECTED", "int4", "", terms)
    if not call.uses_cmsis_nn(data):
        return Loops("FULLY_CONNECTED", data.type, variant, plain_product(rows, units, depth))
    if data.type == "int16":  # only convolutions were measured with wide products
        narrow, wide = narrow_and_wide(depth, rows * units)
        return Loops("CONV_2D", "int16", "", _vector_products(rows, units, narrow, call) | wide)
    if paths.is_dense_a_convolution(weights, call.output):
        return Loops("CONV_2D", "int8", "in place", matrix_product(rows, units, depth, call.build))
    terms = _vector_products(rows, units, depth, call)
    if call.build == "helium" and not weights.constant:  # it adds them up in each call
        return Loops("BATCH_MATMUL", "int8", "", terms | {"summed units": units})
    return Loops("FULLY_CONNECTED", "int8", variant, terms)


def batch_matmul(call: Call) -> Loops:
    left, right, output = *call.inputs[:2], call.output
    require(min(len(left.shape), len(right.shape), len(output.shape)) >= 2)
    left_is_transposed, right_is_transposed = call.operator.settings[:2].ljust(2, b"\0")
    units, depth = output.shape[-1], left.shape[-2 if left_is_transposed else -1]
    require(sorted(right.shape[-2:]) == sorted((units, depth)))
    rows = output.elements // units
    if call.uses_cmsis_nn(left):
        terms = _vector_products(rows, units, depth, call)
        if call.build == "helium" and left.type == "int8":
            terms["summed units"] = right.elements // depth
    else:
        terms = plain_product(rows, units, depth)
    # A constant on the right is transposed only once.
    moved = 0 if right_is_transposed or right.constant else right.elements
    moved += left.elements if left_is_transposed else 0
    return Loops("BATCH_MATMUL", left.type, "", terms | {"transposed": moved})


def lstm(call: Call) -> Loops:
    data, units = call.inputs[0], side(call.output, -1)
    require(len(data.shape) == 3 and call.inputs[1].shape == (units, data.shape[-1]))
    times = data.elements // data.shape[-1]
    # CMSIS-NN starts from zero state, so its first step has no recurrent products.
    recurrent = times - 1 if call.uses_cmsis_nn(data) else times
    terms = {
        "steps": times,
        "cells": times * units,
        "recurrent cells": recurrent * units,
        "products": units * (data.elements + recurrent * units),
    }
    return Loops(call.operator.type, data.type, "", terms)


def svdf(call: Call) -> Loops:
    data, features, history = call.inputs[:3]
    require(len(features.shape) == len(history.shape) == 2)
    batches = side(data, 0)
    terms = {
        "filters": batches * features.shape[0],
        "products": batches * features.elements,
        "remembered": batches * history.elements,
    }
    return Loops("SVDF", data.type, "with int16 state" if history.type == "int16" else "", terms)
