"""Every rule. This table feeds validation, the JSON Schema, `mlia-gate rules` and the manual."""

from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct

from mlia_gate.data.targets import Kind, Target
from mlia_gate.rules import (
    against_base,
    budgets,
    cortex_a,
    firmware,
    operators,
    placement,
    quantization,
    values,
)
from mlia_gate.rules.subject import Finding, Subject

Need = Literal["graph", "placement", "figures", "tosa"]


class Rule(Struct, frozen=True):
    name: str
    judge: Callable[[Subject, Any], Finding]
    kind: values.Kind
    targets: tuple[Kind, ...]  # empty for a rule that needs no target
    needs: Need
    example: str  # in TOML
    summary: str  # it holds when ...
    figure: str = ""  # the field of Metrics that the limit is on
    base: bool = False

    def applies_to(self, target: Target | None) -> bool:
        return target.kind in self.targets if target else not self.targets


_ANY: tuple[Kind, ...] = ()
_NPU: tuple[Kind, ...] = ("ethos-u",)
_MICRO: tuple[Kind, ...] = ("ethos-u", "cortex-m")

# fmt: off
RULES = {rule.name: rule for rule in [
    Rule("min-npu-ratio", placement.min_npu_ratio, values.MIN_RATIO, _NPU, "placement", '"95%"',
         "at least this share of the operators is not left on the CPU by Vela", "npu_ratio"),
    Rule("min-npu-mac-ratio", placement.min_npu_mac_ratio, values.MIN_RATIO, _NPU, "placement",
         '"99%"', "at least this share of the multiply-accumulates is on the NPU", "npu_mac_ratio"),
    Rule("max-cpu-ops", placement.max_cpu_ops, values.COUNT, _NPU, "placement", "2",
         "at most this many operators run on the CPU", "cpu_operators"),
    Rule("allowed-cpu-ops", placement.allowed_cpu_ops, values.OPERATORS, _NPU, "placement",
         '["QUANTIZE", "DEQUANTIZE"]', "only operators of these types run on the CPU"),
    Rule("max-npu-segments", placement.max_npu_segments, values.COUNT, _NPU, "placement", "1",
         "the network is cut into at most this many NPU pieces", "npu_segments"),
    Rule("no-flex-ops", operators.no_flex_ops, values.FLAG, _ANY, "graph", "true",
         "no subgraph has a Flex (TensorFlow Select) operator"),
    Rule("no-custom-ops", operators.no_custom_ops, values.FLAG, _ANY, "graph", "true",
         "no subgraph has a custom operator, apart from Flex operators and `ethos-u`"),
    Rule("tosa-compatible", operators.tosa_compatible, values.FLAG, _ANY, "tosa", "true",
         "every operator legalizes to TOSA, and `tosa.custom` does not count"),
    Rule("max-sram", budgets.max_sram, values.SIZE, _MICRO, "figures", '"512 KiB"',
         "all the SRAM that the model needs fits", "sram_needed_bytes"),
    Rule("max-arena", budgets.max_arena, values.SIZE, _MICRO, "figures", '"256 KiB"',
         "the tensor arena that the firmware must allocate fits", "arena_needed_bytes"),
    Rule("max-flash", budgets.max_flash, values.SIZE, _MICRO, "figures", '"1 MiB"',
         "the file that gets flashed fits", "flash_bytes"),
    Rule("max-npu-latency", budgets.max_npu_latency, values.TIME, _NPU, "figures", '"20 ms"',
         "Vela's estimate fits, and no work that it leaves out is on the CPU", "npu_latency_ms"),
    Rule("fully-quantized", quantization.fully_quantized, values.FLAG, _ANY, "graph", "true",
         "nothing computes in float, apart from converting the model's inputs and outputs"),
    Rule("io-types", quantization.io_types, values.TENSOR_TYPES, _ANY, "graph", '["int8"]',
         "every input and output has one of these types"),
    Rule("max-output-scale", quantization.max_output_scale, values.NUMBER, _ANY, "graph", "0.1",
         "no output is quantized more coarsely than this"),
    Rule("no-per-channel-dense", quantization.no_per_channel_dense, values.FLAG, _ANY, "graph",
         "true", "no FULLY_CONNECTED has a scale for each channel"),
    Rule("static-shapes", quantization.static_shapes, values.FLAG, _ANY, "graph", "true",
         "no shape is computed at run time, and only the batch may be dynamic"),
    Rule("tflm-kernels", firmware.tflm_kernels, values.FLAG, _MICRO, "placement", "true",
         "TFLite Micro has a kernel for each operator on the CPU, for its types"),
    Rule("op-resolver", firmware.op_resolver, values.PATH, _MICRO, "placement", '"src/main.cc"',
         "a resolver in this file registers each operator that the deployed model needs"),
    Rule("cortex-a-compatible", cortex_a.cortex_a_compatible, values.FLAG, ("cortex-a",), "graph",
         "true", "the Arm NN delegate takes each operator and its fused activation"),
    Rule("no-new-cpu-ops", against_base.no_new_cpu_ops, values.FLAG, _NPU, "placement", "true",
         "no type has more operators on the CPU than in the base", base=True),
    Rule("same-io", against_base.same_io, values.FLAG, _ANY, "graph", "true",
         "inputs and outputs have the base's shapes, types and quantization", base=True),
    Rule("max-npu-ratio-drop", against_base.max_npu_ratio_drop, values.MAX_RATIO, _NPU, "placement",
         '"2%"', "the NPU ratio fell by at most this many points", "npu_ratio", base=True),
    Rule("max-sram-growth", against_base.max_sram_growth, values.SIZE_GROWTH, _MICRO, "figures",
         '"5%"', "the SRAM grew by at most this share or size", "sram_needed_bytes", base=True),
    Rule("max-arena-growth", against_base.max_arena_growth, values.SIZE_GROWTH, _MICRO, "figures",
         '"8 KiB"', "the arena grew by at most this share or size", "arena_needed_bytes",
         base=True),
    Rule("max-flash-growth", against_base.max_flash_growth, values.SIZE_GROWTH, _MICRO, "figures",
         '"10%"', "the flash grew by at most this share or size", "flash_bytes", base=True),
    Rule("max-npu-latency-growth", against_base.max_npu_latency_growth, values.TIME_GROWTH, _NPU,
         "figures", '"10%"', "the time grew by at most this share or time, and no work moved to "
         "the CPU", "npu_latency_ms", base=True),
]}
# fmt: on
