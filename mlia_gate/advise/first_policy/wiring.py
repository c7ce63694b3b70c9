"""Wire each model to the boards and the limits of the applications that run it."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.advise.first_policy import origins, ties
from mlia_gate.advise.first_policy.applications import Application, owner
from mlia_gate.advise.first_policy.boards import Boards
from mlia_gate.advise.first_policy.hardware import Board, distinct
from mlia_gate.advise.first_policy.limits import Limits, Search
from mlia_gate.advise.first_policy.models import Candidate
from mlia_gate.advise.first_policy.origins import Origin
from mlia_gate.advise.first_policy.references import ADD_NPU, Wire
from mlia_gate.advise.first_policy.repository import TOP, Repository, holds
from mlia_gate.advise.first_policy.ties import Tie
from mlia_gate.engines.micro import kernels
from mlia_gate.formats.c.findings import UNREAD

ARENA, RESOLVER, TEMP_POOL = "max-arena", "op-resolver", "max-temp-pool"
FROM_FIRMWARE = (ARENA, RESOLVER, TEMP_POOL)


class Bound(Struct):
    """One rule's limit in the firmware. With a doubt, it is only written as a comment."""

    wire: Wire
    is_sure: bool  # so a failure today is the firmware's fault, and not a wrong tie
    doubt: str = ""
    other_branches: Callable[[], list[Wire]] = list  # finds the sizes that another build has


class Use(Struct):
    """One way in which a model ships."""

    application: Application | None
    boards: list[Board] = []
    bounds: dict[str, Bound] = {}  # by rule
    gaps: dict[str, str] = {}  # by rule, why a limit that the firmware seems to state was not read


class Wiring(Struct, eq=False):
    """All that the policy will say of one model. The trials correct it."""

    model: Candidate
    uses: list[Use]
    origin: Origin
    is_unpinned: bool = False  # another release of Vela than the team's has made it
    npu_percent: int = 95
    off: dict[str, str] = {}  # the rules that it cannot have, each with the reason to show

    @property
    def applications(self) -> list[Application]:
        return list(dict.fromkeys(use.application for use in self.uses if use.application))

    @property
    def is_sure(self) -> bool:
        """Whether the code shows some limit to be this model's."""
        return any(bound.is_sure for use in self.uses for bound in use.bounds.values())

    @property
    def boards(self) -> list[Board]:
        return list(dict.fromkeys(board for use in self.uses for board in use.boards))


class Home(Struct, eq=False):
    """Folders whose next model is to get what their present ones have."""

    folders: list[str]
    application: Application | None
    members: list[Wiring] = []

    @property
    def stores(self) -> list[str]:
        """Its folders that only keep models, which are all but the application's own."""
        return self.folders[1:] if self.application else self.folders

    @property
    def is_at_the_top(self) -> bool:
        """Models that lie loose in the policy's folder do not make all below it their home."""
        return self.folders == [TOP] and self.application is None


def wire(
    repository: Repository,
    found: Sequence[Application],
    models: Sequence[Candidate],
    limits: Limits,
    boards: Boards,
) -> list[Wiring]:
    own_ties: dict[Candidate, list[Tie]] = {model: [] for model in models}
    members = ties.members(repository, _with_limits(found, limits), models)
    for application in filter(members.get, members):
        runs = limits.runs(application)
        for model, chosen in ties.ties(repository, application, runs, members[application]).items():
            own_ties[model] += chosen
    by_model = {model: [tie.application for tie in own_ties[model]] for model in models}
    sources = origins.origins(models, by_model)
    wirings = []
    for model in models:
        uses = [use for tie in own_ties[model] for use in _uses(model, tie, limits)]
        uses = uses or list(_split(None, {ARENA: (limits.own_arena(model, None, None), True)}))
        wirings.append(Wiring(model, uses, sources[model]))
    _add_the_only_resolver(repository, wirings, limits)
    for wiring in wirings:
        _complete(wiring, limits)
    _add_boards(wirings, boards)
    return wirings


def _with_limits(found: Sequence[Application], limits: Limits) -> list[Application]:
    """Drop a folder that only holds other applications, and code that they share."""
    outer = {owner({one.folder for one in found}, inner.folder) for inner in found}
    return [
        one
        for one in found
        if one.folder not in outer or any(limits.arena(one, run).is_plain for run in one.runs)
    ]


def _uses(model: Candidate, tie: Tie, limits: Limits) -> Iterator[Use]:
    application, run = tie.application, tie.run
    if model.graph.program:
        pools = {ARENA: "method pool", TEMP_POOL: "temp pool"}
        searches = {rule: limits.pool(application, pool) for rule, pool in pools.items()}
    else:
        may_be_any = run is None and len(limits.runs(application)) > 1
        arena = limits.largest_arena(application) if may_be_any else limits.arena(application, run)
        searches = {ARENA: arena, RESOLVER: limits.resolver(application, run)}
    found = {rule: (search, tie.is_sure and search.is_plain) for rule, search in searches.items()}
    if (own := limits.own_arena(model, application, run)).wires:
        found[ARENA] = own, True
    return _split(application, found)


def _split(
    application: Application | None, found: Mapping[str, tuple[Search, bool]]
) -> Iterator[Use]:
    """Yield a use for each project that states a limit. A search comes with whether it is sure."""
    wired = {rule: search.wires for rule, (search, _) in found.items() if search.wires}
    gaps = {rule: search.why_not for rule, (search, _) in found.items() if search.why_not}
    for wires in itertools.product(*wired.values()):
        bounds = {
            rule: Bound(one, found[rule][1] and len(wired[rule]) == 1, one.doubt)
            for rule, one in zip(wired, wires, strict=True)
        }
        yield Use(application, [], bounds, gaps)


def _add_the_only_resolver(
    repository: Repository, wirings: Sequence[Wiring], limits: Limits
) -> None:
    """A repository's only resolver serves all its models, but for those of another application."""
    if len(limits.resolvers) != 1:
        return
    ((file, holder),) = limits.resolvers.items()
    has_its_own = any(holder in wiring.applications for wiring in wirings)
    search = limits.resolver_in(holder, file)
    for wiring in (wiring for wiring in wirings if not wiring.model.graph.program):
        is_apart = has_its_own and ties.is_of_another_project(repository, wiring.model, holder)
        for use in wiring.uses:
            if RESOLVER in use.bounds:
                # An array that the code does not name may not be built at all.
                use.bounds[RESOLVER].is_sure |= not wiring.model.is_array
            elif search.wires and not is_apart and not (has_its_own and use.application):
                use.bounds[RESOLVER] = Bound(search.wires[0], True, search.wires[0].doubt)


def _complete(wiring: Wiring, limits: Limits) -> None:
    """Add to a model's limits what depends on the model itself."""
    operators = wiring.model.graph.operators()
    custom = {
        op.type
        for op in operators
        if op.custom and not (op.is_npu or op.is_flex or kernels.method(op))
    }
    for use in wiring.uses:
        if (arena := use.bounds.get(ARENA)) and use.application:
            arena.other_branches = functools.partial(
                limits.other_branches, use.application, arena.wire
            )
        resolver = use.bounds.get(RESOLVER)
        if custom and resolver and UNREAD in resolver.wire.registers:
            also = tuple(sorted(custom - resolver.wire.registers))
            reference = replace(resolver.wire.reference, also=also)
            resolver.wire = replace(resolver.wire, reference=reference)


def _add_boards(wirings: Sequence[Wiring], boards: Boards) -> None:
    """Give each use its boards. A file that others are made from ships where those do."""
    made_from: dict[Candidate | None, list[Wiring]] = defaultdict(list)
    neighbours: dict[Application | str, list[Candidate]] = defaultdict(list)
    for wiring in wirings:
        made_from[wiring.origin.source].append(wiring)
        for place in {use.application or wiring.model.folder for use in wiring.uses}:
            neighbours[place].append(wiring.model)

    def boards_of(wiring: Wiring, use: Use) -> list[Board]:
        model, application = wiring.model, use.application
        if model.is_compiled:
            return boards.of_compiled(model, application, wiring.origin.source is not None)
        if model.is_array:
            return boards.cores(model, application)
        found = []
        for made in made_from[model]:
            for its_use in made.uses:
                if application is None or its_use.application in (application, None):
                    found += boards_of(made, its_use)
        beside = neighbours[application or model.folder]
        has_npu = RESOLVER in use.bounds and ADD_NPU in use.bounds[RESOLVER].wire.registers
        return distinct(found) or boards.of_uncompiled(model, application, beside, has_npu)

    for wiring in wirings:
        for use in wiring.uses:
            use.boards = boards.given or boards_of(wiring, use)


def homes(wirings: Sequence[Wiring]) -> list[Home]:
    """Group the models by their application or, where they lie outside one, by their folder."""
    by_folder = defaultdict(list)
    for wiring in wirings:
        by_folder[wiring.model.folder].append(wiring)
    found: dict[Application | str, Home] = {}
    for folder, members in sorted(by_folder.items()):
        application = _application_of(folder, members)
        start = [application.folder] if application else []
        home = found.setdefault(application or folder, Home(start, application))
        home.folders += [] if any(holds(known, folder) for known in home.folders) else [folder]
        home.members += members
    return list(found.values())


def _application_of(folder: str, members: Sequence[Wiring]) -> Application | None:
    """Return the one application whose limits a folder's models have."""
    if all(wiring.model.is_built for wiring in members):
        return None
    shared = set.intersection(*(set(wiring.applications) for wiring in members))
    around = [application for application in shared if holds(application.folder, folder)]
    is_only_one = folder != TOP and all(len(wiring.applications) == 1 for wiring in members)
    application = next(iter(around or (shared if is_only_one else ())), None)
    has_limits = any(use.bounds for wiring in members for use in wiring.uses)
    return application if has_limits else None
