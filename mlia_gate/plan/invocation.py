"""Work out the options that repeat a run from the same working directory."""

import os

from mlia_gate.data.options import Options
from mlia_gate.plan.plan import Invocation
from mlia_gate.policy import load
from mlia_gate.policy.keys import Policy
from mlia_gate.system.files import encodable, relative, working_folder


def invocation_of(policy: Policy, options: Options) -> Invocation:
    here = working_folder()
    nearest = next(filter(os.path.lexists, load.candidates(here)), None)
    given = [
        ("--policy", relative(policy.path, here) if policy.path and policy.path != nearest else ""),
        *(("--target", target) for target in options.targets),
        ("--base", options.base),
        ("--base-dir", options.base_dir),
    ]
    words: list[str] = []
    for name, value in given:
        if value:
            words += [f"{name}={value}"] if value.startswith("-") else [name, value]
    return Invocation(tuple(map(encodable, words)), relative(policy.folder, here))
