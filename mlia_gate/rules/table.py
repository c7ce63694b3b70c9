"""Every rule. This table feeds validation, the JSON Schema, `mlia-gate rules` and the manual."""

from mlia_gate.rules import (
    against_base,
    budgets,
    contract,
    cortex_a,
    cpu_time,
    firmware,
    generated,
    keyless,
    operators,
    placement,
    program,
    quantization,
    resolver,
    running,
    scales,
    scores,
)
from mlia_gate.rules.rule import Rule

_MODULES = (
    placement,
    operators,
    budgets,
    cpu_time,
    quantization,
    scales,
    contract,
    firmware,
    resolver,
    program,
    scores,
    running,
    cortex_a,
    against_base,
)
RULES = {
    rule.name: rule
    for module in _MODULES
    for rule in vars(module).values()
    if isinstance(rule, Rule)
}
_ON_GENERATED_FILES = (generated.up_to_date, generated.compiled_for_target)
KEYLESS = (keyless.readable, keyless.converts, keyless.keeps_limits, *_ON_GENERATED_FILES)
WAIVABLE = RULES | {rule.name: rule for rule in _ON_GENERATED_FILES}
SEE_THE_RULES = "`mlia-gate rules` lists the rules."  # for a name that is near none of them
