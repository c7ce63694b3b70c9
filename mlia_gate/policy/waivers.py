"""Read a [[waivers]] table."""

import datetime
import re
from typing import Any

from msgspec.structs import replace

from mlia_gate.errors import GateError
from mlia_gate.policy.citing import waiver_label
from mlia_gate.policy.profiles import ON
from mlia_gate.policy.tables import BadKey, Context, Key, of, table_of, tables, under
from mlia_gate.rules import values
from mlia_gate.rules.rule import Rule, Shortfall
from mlia_gate.rules.table import SEE_THE_RULES, WAIVABLE
from mlia_gate.rules.waivers import FEWEST_DIGITS, Waiver

_DIGEST = f"[0-9a-fA-F]{{{FEWEST_DIGITS},64}}"
_ENDS = ("expires", "sha256", "up-to", "over-by")  # a waiver needs one of these


def _date(value: object, _: Context) -> datetime.date:
    try:
        if isinstance(value, datetime.datetime) and value.tzinfo:
            value = value.astimezone(datetime.UTC)
        return datetime.datetime.fromisoformat(str(value).strip()).date()
    except (ValueError, OverflowError):
        raise GateError("this takes a date as year-month-day, such as 2030-03-31.") from None


def _sha256(value: object, _: Context) -> str:
    if not (isinstance(value, str) and re.fullmatch(_DIGEST, value)):
        raise GateError(
            f"this takes {FEWEST_DIGITS} to 64 hexadecimal digits in quotes, from the start of "
            "the model's SHA-256. `mlia-gate waive` writes them."
        )
    return value.lower()


def _waiver(up_to: object = None, over_by: object = None, **fields: Any) -> Waiver:
    """Make a waiver. What `up-to` and `over-by` take depends on its rule."""
    waiver = Waiver(**fields)
    rule = WAIVABLE[waiver.rule]
    if waiver.on and not rule.targets:
        raise BadKey("on", f"`{rule.name}` is the same on every target. Remove `on`.")
    if up_to is None and over_by is None and not (waiver.sha256 or waiver.expires):
        raise BadKey(
            "expires",
            "this key is missing. Add a date such as 2030-03-31, or narrow the waiver with "
            "`sha256`, `up-to` or `over-by`, as `mlia-gate waive` does.",
        )
    shortfall = Shortfall()
    with under("up-to"):
        if up_to is not None and rule.lists_operators:
            shortfall = Shortfall(_operators(up_to))
        elif up_to is not None:
            waiver = replace(waiver, up_to=_looser_limit(rule, up_to))
    with under("over-by"):
        if over_by is not None:
            shortfall = replace(shortfall, excess=_excess(rule, over_by))
    return waiver if shortfall == Shortfall() else replace(waiver, shortfall=shortfall)


def _operators(value: object) -> tuple[str, ...]:
    if not (isinstance(value, str | list) and value):
        raise GateError('this rule lists operators, so this takes some, such as ["GELU"].')
    return values.texts(value)


def _looser_limit(rule: Rule, value: object) -> object:
    if not rule.kind.numeric:
        raise GateError(f"`{rule.name}` has no number, and lists no operators. Use `sha256`.")
    return (rule.kind.plain or rule.kind).parse(value)


def _excess(rule: Rule, value: object) -> int:
    if rule.excess is None:
        raise GateError(f"`{rule.name}` reads no size from the firmware. Remove this key.")
    excess: int = rule.excess.parse(value)
    if not excess:
        raise GateError("this must be more than 0, or the waiver covers nothing.")
    return excess


def _label(written: dict[str, Any], _: Context) -> str:
    rule = str(written.get("rule")).strip().lower()
    return waiver_label(rule if rule in WAIVABLE else "", values.model(written.get("model")))


_TABLE = table_of(
    _waiver,
    {
        "model": of(values.Kind(values.model, values.PATH.schema), '"models/kws.tflite"'),
        "rule": of(values.one_of(WAIVABLE, SEE_THE_RULES), '"max-sram"'),
        "on": ON,
        "sha256": Key(_sha256, {"type": "string", "pattern": f"^{_DIGEST}$"}),
        "up-to": Key(lambda value, _: value, {"anyOf": [values.SIZE.schema, values.TEXTS]}),
        "over-by": Key(lambda value, _: value, values.SIZE.schema),
        "reason": of(values.TEXT, '"Until it is retrained"'),
        "expires": Key(_date, {"description": "The last day on which it holds, in UTC."}),
    },
)
_WAIVER = replace(_TABLE, schema=_TABLE.schema | {"anyOf": [{"required": [key]} for key in _ENDS]})
WAIVERS = tables(_WAIVER, "waiver", _label)
