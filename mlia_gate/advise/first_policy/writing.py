"""Write the policy that a repository's models and firmware call for, and that they pass today."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.advise import waive
from mlia_gate.advise.first_policy import applications, models, overview, wiring
from mlia_gate.advise.first_policy.boards import Boards
from mlia_gate.advise.first_policy.layout import as_comment
from mlia_gate.advise.first_policy.limits import Limits
from mlia_gate.advise.first_policy.models import Candidate
from mlia_gate.advise.first_policy.repository import Repository
from mlia_gate.advise.first_policy.signs import all_signs
from mlia_gate.advise.first_policy.trials import Trials
from mlia_gate.advise.first_policy.wiring import Wiring
from mlia_gate.data.options import Options
from mlia_gate.data.results import Report
from mlia_gate.data.units import some
from mlia_gate.engines.vela import releases
from mlia_gate.errors import GateError
from mlia_gate.plan.firmware import Firmware
from mlia_gate.policy import load
from mlia_gate.policy.keys import Policy
from mlia_gate.system.cache import Cache


class FirstPolicy(Struct, frozen=True):
    text: str
    report: Report  # on today's models
    table: list[str]  # of the applications
    notes: list[str]  # what its reader should look into
    needs_a_build: bool  # it checks models that git ignores


def write(folder: str, options: Options) -> FirstPolicy:
    policy, given = load.built_in(folder), options.targets
    load.targets(policy, given)  # a wrong name is refused before any work
    repository, found, left_out = _models(policy, replace(options, targets=()))
    options.tell("Looking for applications")
    signs = all_signs(repository, {*left_out, *(model.name for model in found)})
    firmware = Firmware(repository.tree, policy, Cache(options.cache))
    boards = Boards(repository, signs, found, given)
    known = applications.find(repository, signs, found)
    wirings = wiring.wire(repository, known, found, Limits(repository, firmware, known), boards)
    pin, notes = _pin(boards.toolchain.pins, wirings, options)

    trials = Trials(repository, known, wirings, pin, left_out, options)
    text, report = trials.settle()
    waivers = list(waive.proposals(report))
    for waiver in waivers:
        reason = f"As `init` found it: {as_comment(waiver.message)}"
        text += "\n".join(("", *waiver.lines(reason), ""))
    gaps = overview.gaps(trials.wirings, trials.idle)
    notes += [*dict.fromkeys(boards.notes), *trials.notes, *gaps]
    notes += (
        f"`{w.model}` fails `{w.rule}`, which is waived: {as_comment(w.message)}." for w in waivers
    )
    notes += (f"Left out `{name}`: {why.rstrip('.')}." for name, why in left_out.items())
    return FirstPolicy(
        text,
        trials.run(text, [waiver.model for waiver in waivers]) if waivers else report,
        overview.table(trials.wirings),
        notes,
        any(one.model.is_built for one in trials.wirings),
    )


def _models(policy: Policy, options: Options) -> tuple[Repository, list[Candidate], dict[str, str]]:
    """Find the team's own models or, if it has none, any."""
    for with_others in (False, True):
        repository = Repository(policy, with_others)
        found, left_out = models.find(repository, options)
        if found:
            return repository, found, left_out
    if left_out:
        name, why = next(iter(left_out.items()))
        raise GateError(f"no model here can be checked. `{name}`: {why}")
    raise GateError(
        "there is no model here: no .tflite, .pte, .keras or .h5 file, SavedModel or C array. "
        "Run `mlia-gate init` at the root of the repository that holds them."
    )


def _pin(
    pins: dict[str, str], wirings: Sequence[Wiring], options: Options
) -> tuple[str, list[str]]:
    """Return the release of Vela that the team pins, if that is plain and of use, and a note."""
    on_an_npu = [one for one in wirings if any(board.npu for board in one.boards)]
    made_by = {one.model.graph.vela_release for one in on_an_npu}
    likely = [release for release in pins if release in made_by] or list(pins)
    if not (on_an_npu and likely):
        return "", []
    if len(likely) > 1:
        files = some(sorted(set(pins.values())))
        return "", [f"{files} pin several releases of Vela. Set `vela-version` to yours."]
    (release,) = likely
    try:
        if not all(one.model.is_compiled for one in on_an_npu):
            releases.ensure(release, options.progress)
    except GateError as error:
        return "", [f"`{pins[release]}` pins Vela {release}. The policy does not, as {error}"]
    return release, [f"`{pins[release]}` pins Vela {release}."]
