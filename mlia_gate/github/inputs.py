"""The inputs of action.yml, which reach each step as `MLIA_INPUT_*` variables."""

import os
from typing import get_args

import msgspec
from msgspec import Struct

from mlia_gate.data.units import parse_shard
from mlia_gate.errors import GateError
from mlia_gate.github import draft


class Inputs(Struct, frozen=True):
    """A step sees only the inputs that it needs. The others keep these defaults."""

    working_directory: str = "."
    policy: str = ""
    base: str = ""
    base_dir: str = ""
    base_policy: str = "false"
    shard: str = ""
    what_if: str = "true"
    reports: str = ""
    template: str = ""
    comment: draft.When = "on-change"
    comment_id: str = ""
    comment_author: str = ""
    junit: str = ""
    markdown: str = ""
    json: str = ""
    html: str = ""

    @property
    def by_base_policy(self) -> bool:
        return self.base_policy == "true"


_CHOICES = {
    "base_policy": ("true", "false"),
    "what_if": ("true", "false"),
    "comment": get_args(draft.When),
}


def given(name: str) -> str:
    return os.environ.get(f"MLIA_INPUT_{name.upper()}", "").strip()


def load() -> Inputs:
    values = {name: given(name) for name in Inputs.__struct_fields__ if given(name)}
    for name, choices in _CHOICES.items():
        if values.get(name, choices[0]) not in choices:
            raise GateError(
                f"The `{name.replace('_', '-')}` input is `{values[name]}`. "
                f"Choose from: {', '.join(choices)}."
            )
    inputs = msgspec.convert(values, Inputs)
    if inputs.shard:
        parse_shard(inputs.shard)
    if inputs.shard and inputs.reports:
        raise GateError("The `shard` and `reports` inputs exclude each other. Remove one.")
    if not os.path.isdir(inputs.working_directory):
        raise GateError(
            f"The `working-directory` input names `{inputs.working_directory}`, which is no "
            "folder. Give a path from the workspace's root, after `actions/checkout`."
        )
    draft.marker(inputs.comment_id)
    return inputs
