"""What a policy asks of one model, once its overrides have been applied."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.facts import Quantization
from mlia_gate.data.targets import Target
from mlia_gate.policy.keys import Override, Policy, Rules, Samples
from mlia_gate.rules.rule import Limit, Rule
from mlia_gate.rules.table import RULES


class Settings(Struct, frozen=True):
    policy: Policy
    overrides: tuple[Override, ...]  # those that cover the model, after the policy's own keys
    targets: tuple[Target, ...]
    quantization: Quantization
    calibration: str  # an absolute path, or empty
    samples: Samples
    in_a_total: bool
    source: str | None  # an absolute path, or empty if the policy says that there is none

    def on(self, target: Target | None) -> tuple[Limit, ...]:
        """The limits on one target, or those that need none."""
        rules, warnings = _merged([each for each in self.overrides if each.reaches(target)])
        return tuple(
            Limit(rule, table[rule.name], table is rules, only=self.policy.only.get(rule.name))
            for table in (rules, warnings)
            for rule in turned_on(table)
            if rule.applies_to(target)
        )

    def pinned(self, target: Target) -> Target:
        """A target with its release of Vela. An override has the last word, and then a profile."""
        release = self.policy.profile_releases.get(target.name, self.policy.vela_version)
        for override in self.overrides:
            if override.vela_version is not None and override.reaches(target):
                release = override.vela_version
        if target.board is None or target.board.release == release:
            return target
        return replace(target, board=replace(target.board, release=release))

    def rules(self) -> list[Rule]:
        """The rules that are turned on for all targets, whether or not the model has one."""
        return turned_on(*_merged([each for each in self.overrides if not each.on]))


def settings_of(policy: Policy, model: str) -> Settings:
    own = Override(None, None, policy.targets, policy.rules, policy.warnings, policy.convert)
    overrides = (own, *policy.covering(model))
    targets, samples, calibration, source = policy.targets, policy.samples, None, None
    quantization: Quantization = "int8"
    for override in overrides:
        quantization = override.convert.quantization or quantization
        if override.convert.calibration is not None:
            calibration = override.convert.calibration
        if override.targets is not None:
            targets = override.targets
        if override.samples is not None:
            samples = override.samples
        if override.source is not None:
            source = override.source
    in_a_total = any(total.models.matches(model) for total in policy.totals)
    calibration = samples.file if calibration is None else calibration
    return Settings(
        policy, overrides, targets, quantization, calibration, samples, in_a_total, source
    )


def _merged(overrides: Sequence[Override]) -> tuple[Rules, Rules]:
    rules: Rules = {}
    warnings: Rules = {}
    for override in overrides:
        rules |= override.rules
        warnings |= override.warnings
    return rules, warnings


def turned_on(*tables: Rules) -> list[Rule]:
    """In the order of the table of rules."""
    names = {name for table in tables for name, value in table.items() if value is not None}
    return [RULES[name] for name in RULES if name in names]


def all_targets(policy: Policy) -> list[Target]:
    others = (target for override in policy.overrides for target in override.targets or ())
    return list(dict.fromkeys((*policy.targets, *others)))


def releases(policy: Policy) -> list[str]:
    """Each release of Vela that the policy names."""
    named = {policy.vela_version, *policy.profile_releases.values()}
    return sorted(filter(None, named | {each.vela_version for each in policy.overrides}))


def samples(policy: Policy) -> set[str]:
    """The absolute path of each file of samples."""
    named = (policy.samples, *(override.samples for override in policy.overrides))
    return {samples.file for samples in named if samples and samples.file}


def with_targets(policy: Policy, targets: Sequence[Target]) -> Policy:
    overrides = tuple(replace(override, targets=None) for override in policy.overrides)
    return replace(policy, targets=tuple(targets), overrides=overrides, follows_compiler=False)


def rules_in_use(policy: Policy) -> list[Rule]:
    """The rules that some model would have on some target."""
    return _possible(policy, policy.overrides, None)


def idle_rules(policy: Policy) -> list[Rule]:
    """The rules that apply to none of the policy's targets."""
    active = {
        rule.name
        for target in (None, *all_targets(policy))
        for rule in _possible(policy, [o for o in policy.overrides if o.reaches(target)], target)
        if rule.applies_to(target)
    }
    return [rule for rule in rules_in_use(policy) if rule.name not in active]


def _possible(policy: Policy, overrides: Sequence[Override], target: Target | None) -> list[Rule]:
    """Only an override for all models that reaches this target can end a rule."""
    tables = dict(policy.rules), dict(policy.warnings)
    for override in overrides:
        final = override.models is None and override.reaches(target)
        for table, changes in zip(tables, (override.rules, override.warnings), strict=True):
            table |= {name: value for name, value in changes.items() if final or value is not None}
    return turned_on(*tables)
