"""The policy's JSON Schema, for editors."""

from typing import get_args

from mlia_gate.data.facts import Quantization
from mlia_gate.data.targets import BOARDS
from mlia_gate.engines import installed
from mlia_gate.policy import load, profiles
from mlia_gate.rules.table import RULES
from mlia_gate.rules.values import TEXTS

_Schema = dict[str, object]
_TEXT: _Schema = {"type": "string"}
_QUANTITY: _Schema = {"type": ["string", "number"]}


def _table(properties: _Schema, *required: str) -> _Schema:
    table: _Schema = {"type": "object", "additionalProperties": False, "properties": properties}
    return table | ({"required": list(required)} if required else {})


def schema() -> _Schema:
    rules: _Schema = {
        name: {
            "description": f"Holds when {rule.summary}. Example: {rule.example}",
            "anyOf": [rule.kind.schema, {"const": False}],
        }
        for name, rule in RULES.items()
    }
    convert: _Schema = {
        "quantization": {"enum": list(get_args(Quantization))},
        "calibration": {"anyOf": [_TEXT, {"const": False}]},
    }
    shared: _Schema = {
        "models": TEXTS,
        "targets": TEXTS,
        "rules": {"$ref": "#/definitions/rules"},
        "warnings": {"$ref": "#/definitions/rules"},
        "convert": _table(convert),
    }
    profile: _Schema = {
        **dict.fromkeys(profiles.KEYS, _TEXT),
        "accelerator": {"enum": list(BOARDS)},
        "optimise": {"enum": profiles.OPTIMISE},
        "arena-cache-size": _QUANTITY,
        "ignore-ops": TEXTS,
    }
    waiver: _Schema = {
        "model": _TEXT,
        "rule": {"enum": list(RULES)},
        "on": TEXTS,
        "up-to": _QUANTITY,
        "reason": _TEXT,
        "expires": {"description": "The last day on which it holds, in UTC."},
    }
    top: _Schema = shared | {
        "tosa-engine": {"enum": list(installed.TOSA_ENGINES)},
        "profiles": {"type": "object", "additionalProperties": _table(profile, "accelerator")},
        "overrides": {"type": "array", "items": _table(shared | {"on": TEXTS})},
        "waivers": {"type": "array", "items": _table(waiver, "model", "rule", "reason", "expires")},
        "limits": _table(dict.fromkeys(load.LIMITS, _QUANTITY)),
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "mlia-gate policy",
        **_table(top),
        "definitions": {"rules": _table(rules)},
    }
