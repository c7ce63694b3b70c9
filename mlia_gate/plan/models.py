"""Make each model of the Plan: its two versions, its limits on each target, and its files."""

from collections.abc import Sequence

from msgspec.structs import replace

from mlia_gate.data.references import Reading, Reference
from mlia_gate.data.targets import Target
from mlia_gate.errors import Unknown
from mlia_gate.plan.base import Base
from mlia_gate.plan.effective import Effective
from mlia_gate.plan.limits import LimitReader
from mlia_gate.plan.model_file import ModelFile
from mlia_gate.plan.moves import lost_limits
from mlia_gate.plan.newcomers import limits_of_a_neighbour
from mlia_gate.plan.plan import Model, Place, Source, Version
from mlia_gate.plan.scope import Scope
from mlia_gate.plan.sources import Link
from mlia_gate.policy.settings import Settings, settings_of
from mlia_gate.rules import values
from mlia_gate.system.contents import File


def model_of(
    scope: Scope,
    path: str,
    settings: Effective,
    link: Link | None,
    reader: LimitReader,
    targets: Sequence[Target],
) -> Model:
    """Make the model at this path. `targets` are those of the command line."""
    found, old = scope.models[path], scope.comparison.old_models.get(path)
    files = set(found.looked_at)
    files.update(old.looked_at if old else ())
    files.update(link.candidates if link else ())
    if scope.is_linked(path):  # a namesake may take its place as the source of a compiled file
        files.update(scope.namesakes(path))

    def read(place: Place) -> Place:
        result = reader.read(place.limits)
        files.update(result.files)
        return Place(place.target, result.limits, _old_target(scope, path, place.target, targets))

    general, places = read(settings.general), tuple(map(read, settings.places))
    declaration = _declaration(found, general, reader)
    head = _head_version(scope, found, settings)
    lost = lost_limits(scope.policy, scope.identity(path), targets)
    return Model(
        name=scope.policy.name(path),
        head=head,
        old=_old_version(scope, path, head),
        general=general,
        places=places,
        spare_places=settings.spare_places,
        waivers=settings.waivers,
        source=_source(scope, link) if link else None,
        parents=old.parents if old else frozenset(),
        declaration=declaration.value,
        is_linked=scope.is_linked(path),
        samples=_data(scope, settings.samples, "the samples"),
        output=settings.output,
        lost_limits=lost or limits_of_a_neighbour(scope, path),
        files=declaration.files.union(files),
        is_judged=found.is_judged,
    )


def _source(scope: Scope, link: Link) -> Source | Unknown:
    if isinstance(link.source, Unknown):
        return link.source
    return Source(scope.policy.name(link.source), link.is_given, link.is_suspected)


def _declaration(found: ModelFile, general: Place, reader: LimitReader) -> Reading:
    if found.code is None or isinstance(found.file, Unknown):
        return Reading(None, frozenset())
    builds = (limit.value for limit in general.limits if limit.rule.kind is values.ARRAY)
    return reader.firmware.declaration(found, next(builds, Reference()))


def _data(scope: Scope, path: str, what: str) -> File | Unknown | None:
    """Look up the samples or the calibration data, if the policy names any."""
    found = scope.tree.expected(path) if path else None
    if isinstance(found, Unknown) and found.cause == "unchecked":
        return Unknown(found.cause, f"{what} `{scope.policy.name(path)}`: {found}")
    return found


def _head_version(scope: Scope, found: ModelFile, settings: Effective) -> Version | Unknown:
    if isinstance(found.file, Unknown):
        return found.file
    version = Version(found.format, found.file, pointer=found.pointer)
    if not found.format.converted:
        return replace(version, weights=found.weights, missing_weights=found.missing_weights)
    calibration = _data(scope, settings.calibration, "the calibration data")
    if isinstance(calibration, Unknown):
        return calibration
    return replace(version, quantization=settings.quantization, calibration=calibration)


def _old_version(scope: Scope, path: str, head: Version | Unknown) -> Version | Unknown:
    """Return a model's old version. It equals `head` if the model has not changed."""
    base, old = scope.base, scope.comparison.old_models.get(path)
    if isinstance(base, Unknown):
        return base
    if isinstance(head, Unknown):
        return head
    if old is None:
        is_new = Unknown("inapplicable", f"the model is new since {base.name}")
        return scope.comparison.unknown.get(path, is_new)
    if isinstance(old.file, Unknown):
        return old.file.on_base(base.name)
    # The file of a model that has only moved need not be unpacked from git, or fetched.
    has_only_moved = old.holder != scope.models[path].holder and old.file.equals(head.file)
    file = head.file if has_only_moved else old.file
    pointer = old.pointer if base.folder else None
    if old.format.converted:
        version = Version(old.format, file, head.quantization, pointer=pointer)
        return _with_calibration(version, head, _old_settings(scope, path).calibration, scope, base)
    if not pointer and (old.format, file, old.weights) == (head.format, head.file, head.weights):
        return head
    return Version(old.format, file, weights=old.weights, pointer=pointer)


def _old_settings(scope: Scope, path: str) -> Settings:
    """Return what the base's policy says of a model, at the path that it had there."""
    policy = scope.old_policy or scope.policy
    return settings_of(policy, policy.name(scope.identity(path).old_path or path))


def _with_calibration(
    old: Version, head: Version, calibration_path: str, scope: Scope, base: Base
) -> Version | Unknown:
    """Give an old version the calibration data that it had, or else today's."""
    is_changed = old.file != head.file
    if not calibration_path:
        borrows = is_changed and head.calibration is not None
        return replace(
            old, calibration=head.calibration, borrows_data="unnamed" if borrows else None
        )
    in_base = base.tree.files([calibration_path]).get(calibration_path)
    if isinstance(in_base, Unknown):
        return in_base.on_base(base.name)
    if in_base:
        return replace(old, calibration=in_base)
    # The build makes the data, so git does not have it.
    todays = head.calibration or _data(scope, calibration_path, "the calibration data")
    if isinstance(todays, Unknown):
        return todays.on_base(base.name)
    return replace(old, calibration=todays, borrows_data="uncommitted" if is_changed else None)


def _old_target(
    scope: Scope, path: str, target: Target | None, targets: Sequence[Target]
) -> Target | None:
    """Return a target with the base's release of Vela and its options, if the release changed."""
    if not (target and target.board and scope.old_policy and scope.policy_changed):
        return None
    old = _old_settings(scope, path)
    namesakes = (other for other in (*old.targets, *targets) if other.name == target.name)
    was = next((old.pinned(other).board for other in namesakes), None)
    if was is None or was.release == target.board.release:
        return None
    board = replace(
        target.board, release=was.release, options=was.options, ignore_ops=was.ignore_ops
    )
    return replace(target, board=board)
