"""Rules on what the firmware takes for granted about a model's file, its ports and its work."""

import re
from collections.abc import Iterable

from msgspec import Struct

from mlia_gate.data import figures
from mlia_gate.data.graph import Port
from mlia_gate.data.units import plural, quoted_list, show_count
from mlia_gate.errors import GateError, ModelError, Unknown
from mlia_gate.formats.c.findings import Declaration
from mlia_gate.formats.tflite.schema import TYPES
from mlia_gate.rules import remedies, values, wording
from mlia_gate.rules.rule import Finding, fails, kinds_of, passes, pointed_at, rule
from mlia_gate.rules.subject import Subject, need

_ALIGNMENT = 16
_SECTION = r'[\w:]*[(\[]+(\w+::)?(section|__section__|allocate)\("'


class Expected(Struct, frozen=True):
    type: str
    shape: tuple[int | None, ...] | None  # None for any shape, or within it for any size

    def __str__(self) -> str:
        if self.shape is None:
            return self.type
        sizes = ("*" if size is None else str(size) for size in self.shape)
        return f"{self.type}[{', '.join(sizes)}]"

    def allows(self, shape: tuple[int | None, ...]) -> bool:
        if self.shape is None:
            return True
        pairs = zip(self.shape, shape, strict=False)
        return len(self.shape) == len(shape) and all(a in (None, b) for a, b in pairs)


def _expected(text: str) -> Expected:
    size = r"\s*(?:\*|[0-9]{1,10})\s*"
    match = re.fullmatch(rf"(\w+)\s*(\[(?:{size}(?:,{size})*|\s*)\])?", text)
    if not match:
        raise GateError(f'"{text}" is not a type with a shape, such as "int8[1, 96, *]" or "int8".')
    sizes = (None if each == "*" else int(each) for each in re.findall(r"\*|\d+", match[2] or ""))
    return Expected(values.choice(match[1], TYPES), tuple(sizes) if match[2] else None)


PORTS = values.Kind(
    lambda value: tuple(map(_expected, values.texts(value))),
    values.TEXTS,
    lambda ports: ", ".join(map(str, ports)) or "none",
)


def described(port: Port) -> Expected:
    """A dynamic batch is 1 on the board. Any other dynamic size fits only `*`."""
    sizes = (size if size >= 0 else None if axis else 1 for axis, size in enumerate(port.shape))
    return Expected(port.type, tuple(sizes))


def in_toml(ports: Iterable[Expected]) -> str:
    """The value of `inputs` or `outputs` that asks for these ports."""
    return quoted_list(map(str, ports))


@rule("inputs", "the inputs have these types and shapes, in this order",
      PORTS, '["int8[1, 96, 96, 1]"]')  # fmt: skip
def inputs(subject: Subject, expected: tuple[Expected, ...]) -> Finding:
    return _ports(subject, "input", subject.ports()[0], expected)


@rule("outputs", "the outputs have these types and shapes, in this order", PORTS, '["int8[1, *]"]')
def outputs(subject: Subject, expected: tuple[Expected, ...]) -> Finding:
    return _ports(subject, "output", subject.ports()[1], expected)


def _ports(
    subject: Subject, side: str, ports: tuple[Port, ...], expected: tuple[Expected, ...]
) -> Finding:
    """A Keras file has no say in the types that its export gets."""
    found, typed = list(map(described, ports)), not subject.conversion
    faults = [
        f"{side} {number} (`{port.name}`) is {has}, needs {wanted}"
        for number, (port, has, wanted) in enumerate(zip(ports, found, expected, strict=False))
        if not wanted.allows(has.shape or ()) or (typed and has.type != wanted.type)
    ]
    if len(ports) != len(expected):
        faults = [f"it has {plural(len(ports), side)}, needs {len(expected)}"]
    if not faults:
        shown = PORTS.show(found if typed else expected)
        return passes(shown if typed else f"the shapes fit {shown}; the types depend on the export")
    pairs = zip(found, expected, strict=False)
    is_float = typed and any(has.type == "float32" != wanted.type for has, wanted in pairs)
    return fails(
        "; ".join(faults[:6]),
        (),
        wording.of(subject.graph).for_ports("int8") if is_float else "",
        f"Export it with the {side}s that the firmware expects. If that changes too, write:",
        code=[f"{side}s = {in_toml(found)}"],
    )


@rule("compiled", "the file is Vela's output")
def compiled(subject: Subject, _: bool) -> Finding:
    if not subject.conversion and (subject.graph.from_vela or subject.graph.compiled):
        return passes("it is Vela's output")
    how = "Run Vela on it" if subject.conversion else wording.how_to_compile(subject.graph, "NPU")
    remedy = f"{how}, and commit that output. Uncompiled, it runs on the CPU alone."
    return fails("it has not been compiled by Vela", (), remedy)


@rule("aligned-const-array", "a C array is aligned to 16 bytes, and is const or names a section",
      values.ARRAY)  # fmt: skip
def aligned_const_array(subject: Subject, _: object) -> Finding:
    if subject.declaration is None:
        raise Unknown("inapplicable", "it is not a C array")
    if isinstance(why := subject.declaration, Unknown) and why.cause == "hidden":
        raise GateError(f"{why}. See to its alignment, and set this rule to `false` for it.")
    array = need(subject.declaration)
    faults = []
    if not (array.is_const or _names_a_section(array)):
        faults.append("is not const, so it is copied to RAM")
    if array.alignment < _ALIGNMENT:
        too_little = f"is aligned to only {array.alignment} bytes"
        has = too_little if array.alignment else "has no alignment"
        faults.append(f"{has}, which can cause a hard fault")
    if not faults:
        place = "const" if array.is_const else "in a section that the linker script places"
        return passes(f"`{array.name}` is {place}, and aligned to {array.alignment} bytes")
    if array.unread:
        raise GateError(
            f"the gate cannot work out `{array.unread[0]}` in the declaration of `{array.name}`. "
            'Say where its header is, as in `aligned-const-array = { include-dirs = ["inc"] }`.'
        )
    is_c = subject.name.lower().endswith(".c")
    remedy = "Declare it as below, also in the script that writes it."
    if not is_c:
        remedy += " If another file uses it, include a header that declares it `extern`."
    return fails(
        f"`{array.name}` {', and '.join(faults)}",
        (),
        remedy,
        code=[f"{_mended(array, is_c)} = {{"],
    )


def _names_a_section(array: Declaration) -> bool:
    return any(re.match(_SECTION, attribute) for attribute in array.attributes)


def _mended(array: Declaration, is_c: bool) -> str:
    """Return a declaration that meets the rule, with the attributes and the linkage of this one."""
    before = [attribute for attribute in array.attributes if not attribute.startswith("__attr")]
    after = [attribute for attribute in array.attributes if attribute not in before]
    before += (word for word in array.keywords if word in ("static", "extern", '"C"', "inline"))
    after += (word for word in array.keywords if word == "PROGMEM")
    if is_c or before or after:
        after.append(f"__attribute__((aligned({_ALIGNMENT})))")
    else:
        before.append(f"alignas({_ALIGNMENT})")
    # A section holds either constants or variables, so an array that names one stays as it is.
    if array.is_const or not _names_a_section(array):
        before.append("const")
    return " ".join((*before, array.element, f"{array.name}[]", *after))


def macs(subject: Subject) -> int:
    if subject.graph.compiled:
        raise Unknown("hidden", "a compiled model does not show its multiply-accumulates")
    if subject.metrics.macs is None:
        opaque = (op for op in subject.graph.operators() if subject.network.macs[op.key] is None)
        raise ModelError(
            f"the work of {kinds_of(opaque, 6)} is not known. Give it fixed shapes and builtin "
            "operators with no loop, or set this rule to `false` for the model."
        )
    return subject.metrics.macs


def blame_macs(subject: Subject, message: str) -> Finding:
    counts = subject.network.macs
    busiest = sorted(subject.graph.operators(), key=lambda op: -(counts[op.key] or 0))[:3]
    ops = (pointed_at(op, f"{counts[op.key]:,} MACs") for op in busiest if counts[op.key])
    return fails(message, ops, remedies.FEWER_MACS)


@rule("max-macs", "one inference takes at most this many multiply-accumulates",
      values.COUNT, "5_000_000", figure=figures.MACS)  # fmt: skip
def max_macs(subject: Subject, limit: int) -> Finding:
    message = f"{show_count(macs(subject))} MACs, limit {show_count(limit)}"
    return passes(message) if macs(subject) <= limit else blame_macs(subject, message)
