"""Build small ExecuTorch programs, slot by slot."""

import struct

import flatbuffers
import numpy as np

QUANTIZE, DEQUANTIZE = (f"cortex_m::{name}quantize_per_tensor.out" for name in ("", "de"))
CONFIGS = {"ethos-u55-128": 7, "ethos-u85-256": 2 << 28 | 8}


class Writer:
    def __init__(self):
        self.builder = flatbuffers.Builder(1024)

    def table(self, *fields):
        """A field is None, text, bytes, an array, a list of tables, a table, or (code, number)."""
        made = [self.value(field) for field in fields]
        self.builder.StartObject(len(fields))
        for slot, value in enumerate(made):
            if isinstance(value, tuple):
                getattr(self.builder, f"Prepend{value[0]}Slot")(slot, value[1], None)
            elif value is not None:
                self.builder.PrependUOffsetTRelativeSlot(slot, value, 0)
        return self.builder.EndObject()

    def value(self, field):
        if isinstance(field, str):
            return self.builder.CreateString(field)
        if isinstance(field, bytes):
            self.builder.Prep(16, len(field))
            return self.builder.CreateByteVector(field)
        if isinstance(field, np.ndarray):
            return self.builder.CreateNumpyVector(field)
        if isinstance(field, list):
            self.builder.StartVector(4, len(field), 4)
            for offset in reversed(field):
                self.builder.PrependUOffsetTRelative(offset)
            return self.builder.EndVector()
        return field

    def file(self, root, identifier):
        self.builder.Finish(root, identifier)
        return bytes(self.builder.Output())


def ints(*values, type="int32"):
    return np.array(values, type)


def payload(npu, scratch, weights, external, old):
    def block(name, data=b"", is_key=0):
        return (
            struct.pack("<16sIB11x", name.encode(), len(data), is_key)
            + data
            + bytes(-len(data) % 16)
        )

    parts = [
        block("vela_bin_stream"),
        block("cmd_data", b"COP1" + struct.pack("<II", 0, CONFIGS[npu])),
        block("weight_data", external.encode(), 1)
        if external
        else block("weight_data", bytes(weights)),
        block("scratch_data", bytes(scratch))
        if old
        else block("scratch_size", struct.pack("<I", scratch)),
        block("vela_end_stream"),
    ]
    return b"".join(parts)


def exported(*kernels, npu="ethos-u55-128", mode="Shared_Sram", floats=True, **more):
    """Quantize, the NPU, dequantize, and then these kernels.

    `more` takes `scratch`, `weights`, `external` (a key), `old`, `scale` and `order`.
    """
    w = Writer()
    steps = [QUANTIZE, None, DEQUANTIZE] if floats else [None]
    steps = [*(steps if npu else ()), *kernels]
    types = [6 if floats else 1]
    types += [{QUANTIZE: 1, None: 1, DEQUANTIZE: 6}.get(step, 6) for step in steps]
    order = ints(*more.get("order", (0, 1, 2)), type="uint8")

    def tensor(type):
        place = w.table(("Uint32", 1))
        fields = ("Int8", type), None, ints(1, 8, 8), order, None, None, place
        return w.table(("Uint8", 5), w.table(*fields))

    values = [tensor(type) for type in types]
    values.append(w.table(("Uint8", 4), w.table(("Float64", more.get("scale", 0.05)))))
    values.append(w.table(("Uint8", 2), w.table(("Int64", 3))))
    names = sorted(filter(None, set(steps)))
    instructions = []
    for number, step in enumerate(steps):
        numbers = (len(types), len(types) + 1) if step in (QUANTIZE, DEQUANTIZE) else ()
        call = w.table(
            ("Int32", names.index(step) if step else 0), ints(number, *numbers, number + 1)
        )
        instructions.append(w.table(("Uint8", 1 if step else 2), call))
    delegates, inline = [], []
    if npu:
        flags = f"--accelerator-config={npu} --memory-mode {mode}".encode()
        backend = "ArmBackend" if more.get("old") else "EthosUBackend"
        delegates = [w.table(backend, w.table(), [w.table("compile_flags", flags)])]
        sizes = more.get("scratch", 4000), more.get("weights", 16)
        inline = [w.table(payload(npu, *sizes, more.get("external"), more.get("old")))]
    plan = w.table(
        "forward",
        None,
        values,
        ints(0),
        ints(len(steps)),
        [w.table(None, None, instructions)],
        [w.table(*name.split(".")) for name in names],
        delegates,
        ints(0, 512, type="int64"),
    )
    return w.file(w.table(None, [plan], None, inline), b"ET12")


def weights(key):
    """A `.ptd`. Its header goes between the identifier and the rest."""
    w = Writer()
    data = w.file(w.table(None, [], [w.table(key)]), b"FT01")
    (root,) = struct.unpack_from("<I", data)
    return struct.pack("<I4s4sI40x", root + 48, b"FT01", b"FH01", 40) + data[8:]
