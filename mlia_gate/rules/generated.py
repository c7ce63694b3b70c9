"""The checks on generated files: Vela's output, C arrays and exports. They need no key."""

import re
import shlex

from mlia_gate.data.graph import Graph
from mlia_gate.data.targets import Board, Target, memory_kind
from mlia_gate.data.units import some
from mlia_gate.engines import vela_config
from mlia_gate.errors import Unknown
from mlia_gate.formats import table
from mlia_gate.rules import calls, wording
from mlia_gate.rules.rule import Finding, fails, override, passes, rule
from mlia_gate.rules.subject import Derivation, Subject, known, need

WRONG_NPU = Unknown("inapplicable", "`compiled-for-target` failed")
_NOT_ITS_SOURCE = "If it is made from another model, set `source` in an override."
_ANOTHER_VELA = (
    "If you have changed your Vela or its options, set `vela-version` and put the options in the "
    "target's profile, or waive `up-to-date` for this file."
)
_UNREPEATABLE = (
    "This release orders tensors that share a name by chance, so no two runs need agree. "
    "Give each tensor its own name, or waive `up-to-date` for this file."
)


def runs_on(graph: Graph, target: Target) -> bool:
    """A compiled model runs only on the NPU that it was made for."""
    own = (target.board.accelerator,) if target.board else ()
    return not graph.compiled or graph.accelerators == own


def _mode(target: Target) -> str:
    """Which of Vela's three memory modes the target has. A team's own goes by its memories."""
    if target.board is None:
        return ""
    if kind := memory_kind(target.board.memory_mode):
        return kind
    system = vela_config.resolve(target.board)
    if not system.arena_in_sram:
        return "Dedicated_Sram"
    return "Sram_Only" if system.weights_in_sram else "Shared_Sram"


def other_modes(graph: Graph, target: Target) -> list[str]:
    """The memory modes of Vela's own that a file names, and the target does not have."""
    velas_own = filter(memory_kind, graph.memory_modes)
    return [mode for mode in velas_own if memory_kind(mode) != _mode(target)]


def is_generated(subject: Subject) -> bool:
    graph = known(subject.network.graph)
    has_a_source = subject.derivation is not None
    return graph is not None and (has_a_source or graph.from_vela or bool(subject.declaration))


def is_array_for_the_cpu(subject: Subject) -> bool:
    """Tell whether it is an array of a TFLite model that has no operator for an NPU."""
    graph = known(subject.network.graph)
    return subject.declaration is not None and graph is not None and not graph.is_final


def old_version(subject: Subject) -> Subject | None:
    """Return the old version, or None if there is none to learn from. It raises if unchecked."""
    if isinstance(subject.old, Unknown) and subject.old.cause != "unchecked":
        return None
    return need(subject.old)


@rule("compiled-for-target", "it was compiled for this NPU, and is not now uncompiled",
      targets=("ethos-u", "cortex-m", "cortex-a"))  # fmt: skip
def compiled_for_target(subject: Subject, _: bool) -> Finding | None:
    graph, target = known(subject.network.graph), subject.target
    if graph is None or target is None:
        return None
    made_for = " and ".join(graph.accelerators)
    compile = wording.how_to_compile(graph, target.board.accelerator) if target.board else ""
    if not runs_on(graph, target):
        remedy = f"Check the source model instead, or add {made_for} to this model's targets."
        if compile:
            remedy = f"{compile}, or make {made_for} its target."
        message = f"it was compiled for {made_for}, and would not run on {target.name}"
        raise Unknown("refused", message, remedy)
    pinned = target.board.release if target.board else ""
    if pinned and graph.vela_release not in ("", pinned):
        return fails(
            f"it was compiled by Vela {graph.vela_release}, and `vela-version` is {pinned}",
            (),
            f"Compile it with Vela {pinned}, or give it its own `vela-version` in an override.",
        )
    if graph.backends and target.kind != "cortex-a":
        remedy = compile or "Export it again for a Cortex-M, or make `cortex-a` its target"
        return fails(f"it needs {some(graph.backends)}, which a Cortex-M lacks", (), f"{remedy}.")
    if modes := other_modes(graph, target):
        return fails(
            f"it was compiled for the memory mode {modes[0]}, and the target has {_mode(target)}",
            (),
            f"Export it with `memory_mode` set to the board's. If {modes[0]} is that, give the "
            f'target a profile with `memory-mode = "{modes[0]}"`.',
        )
    if subject.lost_targets:
        names = some([lost.name for lost in subject.lost_targets])
        return fails(
            f"it was compiled for {made_for}, so it no longer runs on {names}, "
            f"as it did on {subject.base_name}",
            (),
            "Commit the file that those targets need. If it no longer ships there, take them out "
            "of this model's `targets`.",
        )
    if graph.is_final and target.board and not graph.compiled:
        return fails("nothing in it is delegated to an Ethos-U", (), f"{compile}.")
    on_calls = calls.finding(graph, target)
    if on_calls and not on_calls.holds:
        return on_calls
    if graph.compiled:
        return passes(", ".join((f"it was compiled for {made_for}", *graph.memory_modes)))
    return _linked_uncompiled(subject, target) or _no_longer_compiled(subject, target) or on_calls


def _linked_uncompiled(subject: Subject, target: Target) -> Finding | None:
    """Fail an array on an NPU that it cannot use. It may be that Vela has nothing to put there."""
    if not (subject.is_linked and target.board):
        return None
    what = "it is an array of an uncompiled model"
    if subject.graph.from_vela:
        if not subject.build.segments:
            return None
        what = "it is an array of a model that Vela left on the CPU for another NPU or options"
    compile = wording.how_to_compile(subject.graph, target.board.accelerator)
    return fails(
        f"{what}, so none of it would run on the NPU",
        (),
        f"{compile}, and make the array from that output. The figures here are what that gives. "
        "If you have only the array, `mlia-gate extract` writes its model to a file.",
        "If this array is only Vela's input, name it as the compiled model's `source` in an "
        "override. If it is meant to run on the CPU, give it a Cortex-M target:",
        code=override(subject.name, 'targets = ["cortex-m"]'),
    )


def _no_longer_compiled(subject: Subject, target: Target) -> Finding | None:
    """Fail a model that has an NPU among its targets, and was compiled in the base."""
    board = next((one.board for one in (target, *subject.unused_npus) if one.board), None)
    old = old_version(subject) if board and not subject.conversion else None
    if not (board and old and old.graph.compiled):
        return None
    compile = wording.how_to_compile(subject.graph, board.accelerator)
    return fails(
        f"it was compiled on {subject.base_name}, and now has nothing for the NPU",
        (),
        f"{compile}, and commit that output. If this file is no longer the one "
        "that gets flashed, waive `compiled-for-target` for it.",
    )


@rule("up-to-date", "a generated file was made from its source as that is now")
def up_to_date(subject: Subject, _: bool) -> Finding | None:
    if not is_generated(subject):
        return None
    if wrong := _wrong_length(subject):
        return wrong
    derivation = need(subject.derivation)
    if derivation is None:
        if subject.declaration:
            old_version(subject)  # it may have shown the array's source, so it has to be known
        return None
    source = derivation.source
    if derivation.is_uncompiled_copy:
        message = f"it is named as Vela's output, and is an uncompiled copy of `{source}`"
        return fails(message, (), f"Run Vela on `{source}`, and commit that output.")
    if derivation.holds_its_bytes:
        return passes(f"it holds the bytes of `{source}`")
    if derivation.should_hold_its_bytes:
        remedy = f"Generate it again from `{source}`. {_NOT_ITS_SOURCE}"
        return fails(f"its bytes are not those of its source `{source}`", (), remedy)
    if derivation.made_on:
        targets = ", ".join(target.name for target in derivation.made_on)
        return passes(f"it is what Vela makes of `{source}` on {targets}")
    for target in derivation.tried_on:
        if target.board and target.board.release:
            return _not_by_their_vela(subject, derivation, target.name, target.board)
    return _by_its_past(subject, derivation)


def _by_its_past(subject: Subject, derivation: Derivation) -> Finding:
    """Fail a file that the gate cannot make again, if the base shows it to be stale."""
    source, base = derivation.source, subject.base_name
    remedy = "Run Vela again." if subject.graph.from_vela else "Generate it again."
    if subject.graph.from_vela and table.by_name(source) is table.C_ARRAY:
        remedy += " `mlia-gate extract` writes the model in that array to a file for it."
    remedy += f" {_NOT_ITS_SOURCE}"
    if derivation.is_mixed_by_merge:
        return fails(f"the merge takes it from one side, and `{source}` from another", (), remedy)
    if need(derivation.has_stopped_matching):
        message = f"it is not what Vela makes of `{source}`, as it was on {base}"
        return fails(message, (), remedy, _ANOTHER_VELA if subject.modified else "")
    if need(derivation.is_left_behind):
        return fails(f"`{source}` changed since {base}, and this file did not", (), remedy)
    raise Unknown(
        "inapplicable",
        f"it is not what the gate makes of its source `{source}`, and the policy does not say "
        "how it was made, so it is judged on its own",
    )


def _wrong_length(subject: Subject) -> Finding | None:
    """An array of words has a length in words, or in bytes without the last word's padding."""
    array, file = subject.declaration, subject.network.file
    if not (array and file) or (isinstance(array, Unknown) and array.cause == "hidden"):
        return None
    array = need(array)
    for name, length in array.lengths:
        if length * array.width != file.size and not 0 <= file.size - length < array.width:
            return fails(
                f"`{name}` is {length:,}, and `{array.name}` has {file.size:,} bytes",
                (),
                f"Generate the file again, or make `{name}` `sizeof({array.name})`.",
            )
    return None


def _not_by_their_vela(
    subject: Subject, derivation: Derivation, target: str, board: Board
) -> Finding:
    graph, source = subject.graph, derivation.source
    message = f"it is not what Vela {board.release} makes of `{source}` on {target}"
    if derivation.is_converted:
        remedy = f"Add the `.tflite` that you export from `{source}` to the models, beside it."
        return fails(message, (), f"{remedy} {_NOT_ITS_SOURCE}")
    namesakes = any(
        len({t.name for t in each.tensors}) < len(each.tensors) for each in graph.subgraphs
    )
    then = ", and make this array from its output" if subject.declaration else ""
    return fails(
        message,
        (),
        _UNREPEATABLE if namesakes and graph.vela_release else "",
        f"If you compile with other options, put them in the target's profile. {_NOT_ITS_SOURCE} "
        f"Otherwise run Vela {board.release} again, from the policy's folder{then}:",
        code=_commands_to_compile(source, board),
    )


def _commands_to_compile(source: str, board: Board) -> list[str]:
    """Return the commands that compile a model. Vela itself opens only a `.tflite`."""
    commands, path = [], f"./{source}"
    if not source.endswith(".tflite"):
        extracted = f"./output/{table.stems(source)[0]}.tflite"  # in Vela's own folder
        commands.append(shlex.join(["mlia-gate", "extract", path, extracted]))
        path = extracted
    vela = shlex.join(["vela", path, *board.arguments(board.ini_name)])
    if board.ini is not None:  # Vela would look for `folder/name.ini` among its own files
        vela = re.sub(r" ('?)--config=", r' --config="$PWD"/\1', vela, count=1)
    return [*commands, vela]
