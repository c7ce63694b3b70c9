"""Write into a first policy the targets, boards and releases of Vela that a team has."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec.structs import replace

from mlia_gate.advise.draft import PolicyDraft, comment, listed
from mlia_gate.advise.survey import Survey
from mlia_gate.data.options import Progress
from mlia_gate.data.results import Result
from mlia_gate.data.targets import BOARDS, DEFAULT, memory_kind
from mlia_gate.data.units import quoted, some
from mlia_gate.engines import vela_config
from mlia_gate.engines.vela import releases
from mlia_gate.errors import GateError
from mlia_gate.policy import profiles

Compiled = Mapping[str, Result]  # each compiled model, on the NPU that it is for
Clusters = Sequence[Sequence[str]]
_BOARD = "{}-board"
_ANY_CORE = "cortex-m"
_CHOOSE = "# Choose your board's sections, and name this profile in `targets`."


def targets(
    draft: PolicyDraft,
    survey: Survey,
    compiled: Compiled,
    clusters: Clusters,
    given: Sequence[str],
    arrays: Collection[str],
) -> Iterator[str]:
    """Give each model its targets, and yield what was found. `arrays` cannot use an NPU."""
    npus = Counter(result.target or "" for result in compiled.values())
    on_the_cpu = [name for cluster in clusters for name in _on_the_cpu(cluster, compiled, arrays)]
    guess = _ANY_CORE if len(on_the_cpu) == sum(map(len, clusters)) else DEFAULT
    usual = (
        list(given) or [name for name, _ in npus.most_common(1)] or survey.accelerators() or [guess]
    )
    if not given and npus:
        yield f"The compiled models are for {some(list(npus))}."
    elif not given and survey.accelerators():
        files = sorted(set(survey.options["accelerator-config"].values()))
        yield f"{some(files, 3)} compiles for {some(usual)}."
    elif not given:
        yield f"The target {guess} is a guess. `init --target NAME` chooses another."
    boards = {}
    by_vela = (result.target or "" for result in compiled.values() if not result.memory_mode)
    for npu in dict.fromkeys((*usual, *by_vela)):
        if npu in BOARDS and (found := _board(draft, survey, npu)):
            boards[npu] = _BOARD.format(npu)
            draft.boards.add(boards[npu])
            yield found
    names = [boards.get(name, name) for name in usual]
    draft.top.append(f"targets = {listed(names)}  # `mlia-gate targets` lists the others")
    cores = [name for name in usual if name not in BOARDS]
    if arrays:
        yield (
            f"An array that is not compiled runs on the CPU alone, so {some(cores or [_ANY_CORE])} "
            f"is the target of {some(sorted(arrays), 3)}. For an NPU, compile its model with Vela."
        )
    if not cores:
        for name in on_the_cpu:
            draft.share(name, "targets", f"{listed([_ANY_CORE])}  # the array is not compiled")
    for cluster in clusters:
        made = {
            name: _target(draft, compiled[name], boards) for name in cluster if name in compiled
        }
        if not made:
            continue
        for name in (name for name in cluster if name not in arrays):
            own = [made[name]] if name in made else list(dict.fromkeys(made.values()))
            if own != names and (name in made or not set(own) <= set(names)):
                draft.share(name, "targets", f"{listed(own)}  # as it was compiled")


def _on_the_cpu(cluster: Sequence[str], compiled: Compiled, arrays: Collection[str]) -> list[str]:
    """Return a cluster's uncompiled arrays and, if nothing in it is compiled, their sources too."""
    own = [name for name in cluster if name in arrays]
    return list(cluster) if own and compiled.keys().isdisjoint(cluster) else own


def _board(draft: PolicyDraft, survey: Survey, npu: str) -> str:
    """Add a profile for how the team runs Vela for this NPU. Return what was found."""
    keys = ("system-config", "memory-mode", "optimise")
    scripted = {key: value for key in keys if (value := survey.only(key))}
    if scripted.get("optimise") != "Size":
        scripted.pop("optimise", None)
    if npu not in (survey.accelerators() or [npu]):
        scripted = {}
    for ini in (*survey.inis, *([""] if scripted else [])):  # the last is Vela's own
        choices = {key: survey.sections(ini, key) for key in keys[:2]} if ini else {}
        if any(key in scripted and scripted[key] not in choices[key] for key in choices):
            continue
        chosen = {key: names[0] for key, names in choices.items() if names} | scripted
        lines = [f"[profiles.{_BOARD.format(npu)}]", f"accelerator = {quoted(npu)}"]
        lines += [f"vela-config = {quoted(ini)}"] if ini else []
        lines += (f"{key} = {quoted(value)}" for key, value in chosen.items())
        if any(key not in scripted and len(names) != 1 for key, names in choices.items()):
            if ini not in draft.inis:
                draft.inis.add(ini)
                draft.profiles += [_CHOOSE, *(f"# {line}" for line in lines), ""]
            continue
        board, where = BOARDS[npu], f"`{ini}`" if ini else "Vela's own configuration"
        system = chosen.get("system-config", board.system_config)
        mode = chosen.get("memory-mode", board.memory_mode)
        try:
            text = survey.inis.get(ini)
            vela_config.resolve(replace(board, system_config=system, memory_mode=mode, ini=text))
        except GateError as error:
            draft.profiles += [f"# {where} was left out: {comment(str(error))}", ""]
            continue
        draft.inis.add(ini)
        draft.profiles += [*lines, ""]
        return f"The board with {npu} is {system} with {mode}, in {where}."
    return ""


def _target(draft: PolicyDraft, result: Result, boards: Mapping[str, str]) -> str:
    """A program that was exported for another of Vela's memory modes needs a profile."""
    npu, kind = result.target or "", memory_kind(result.memory_mode or "")
    if not kind:
        return boards.get(npu, npu)
    if kind == memory_kind(BOARDS[npu].memory_mode):
        return npu
    name = f"{npu}-{kind.lower().replace('_', '-')}"
    if f"[profiles.{name}]" not in draft.profiles:
        draft.profiles += [
            f"[profiles.{name}]",
            f'accelerator = "{npu}"',
            f'memory-mode = "{result.memory_mode}"',
            "",
        ]
    return name


def release(
    draft: PolicyDraft,
    survey: Survey,
    compiled: Compiled,
    clusters: Clusters,
    progress: Progress | None,
) -> Iterator[str]:
    made = {name: _usable(result.compiled_by) for name, result in compiled.items()}
    common = Counter(filter(None, made.values()))
    pinned = [each for each in survey.pins if each in common] or list(survey.pins)
    usual = pinned[0] if len(pinned) == 1 else next((each for each, _ in common.most_common(1)), "")
    if not usual and survey.pins:
        yield f"{some(sorted(set(survey.pins.values())))} pin several releases of Vela. Choose one."
        draft.top += [f'# vela-version = "{each}"  # {file}' for each, file in survey.pins.items()]
    elif usual:
        where = (
            f"`{survey.pins[usual]}` pins" if usual in survey.pins else "The compiled models name"
        )
        yield f"{where} Vela {usual}."
        try:
            if len(compiled) < sum(map(len, clusters)):
                releases.ensure(usual, progress)
        except GateError as error:
            yield f"It is not pinned yet, as {error}"
            draft.top.append(f'# vela-version = "{usual}"  # {comment(str(error))}')
            return
        source = survey.pins.get(usual, "the compiled models")
        draft.top.append(f'vela-version = "{usual}"  # from {source}')
    for cluster in clusters if usual else ():
        own = {made[name] for name in cluster if name in compiled and compiled[name].compiled_by}
        for name in cluster if own - {usual} else ():
            if other := made.get(name, min(own - {usual})):
                draft.share(name, "vela-version", f'"{other}"  # as it was compiled')
            else:
                draft.turn_off(name, "vela-version", "it was compiled before 3.9")


def _usable(release: str | None) -> str:
    try:
        return profiles.release(release)
    except GateError:
        return ""
