"""Read a size as a policy's line would, and paste what a refusal offers."""

import tomllib

from planning import policy_of

from mlia_gate.data.references import Refusal
from mlia_gate.errors import GateError
from mlia_gate.plan.firmware import Firmware
from mlia_gate.rules.values import BUDGET
from mlia_gate.system.cache import Cache
from mlia_gate.system.tree import WorkingTree


def reading(project, table, tree=None):
    policy = policy_of("rules.max-arena = 1", str(project.path))
    firmware = Firmware(tree or WorkingTree(policy.root), policy, Cache(False))
    return firmware.read(BUDGET, BUDGET.parse(table))


def size(project, path, **keys):
    """Return the size, or else the error."""
    return reading(project, {"from": path, **keys}).value


def pasted(project, error):
    """Return what each line that an error offers gives, when it is pasted into the policy."""
    assert isinstance(error, GateError), error
    lines = error.for_rule("max-arena").code if isinstance(error, Refusal) else ()
    tables = [tomllib.loads(line).get("max-arena") for line in lines]
    return [reading(project, table).value for table in tables if table]
