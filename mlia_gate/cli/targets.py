"""mlia-gate targets"""

import argparse
import os

from mlia_gate.data.targets import BUILT_IN, KERNELS, Target
from mlia_gate.policy import load
from mlia_gate.report import tables


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--policy", metavar="FILE", help="also list this policy's profiles")
    tables.add_format(parser)


def _meaning(target: Target) -> str:
    if board := target.board:
        own = "" if target.name == board.accelerator else f"{board.accelerator}, "
        return f"{own}{board.system_config}, {board.memory_mode}"
    if target.kind == "cortex-a":
        return "the Arm NN TFLite delegate"
    if len(target.builds) > 1:
        return "TFLite Micro with no NPU, in whichever of its builds is the worst for the model"
    return f"TFLite Micro with no NPU, and {KERNELS[target.builds[0]]}"


def run(args: argparse.Namespace) -> int:
    policy = load.named(args.policy) if args.policy else load.nearest(os.getcwd())
    targets = BUILT_IN | (policy.profiles if policy else {})
    rows = [(f"`{name}`", _meaning(target)) for name, target in targets.items()]
    print(tables.render(args.format, ("Target", "Meaning"), rows), end="")
    return 0
