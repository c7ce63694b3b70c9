"""Take a model out of a C or C++ source file."""

import functools
import re
from collections.abc import Iterator

from msgspec import msgpack

from mlia_gate.errors import GateError, ModelError, Unknown
from mlia_gate.formats.networks import IDENTIFIERS
from mlia_gate.system.cache import Cache, packed, unpacked
from mlia_gate.system.files import sha256

# Each of these matches once it has begun, closed or not, so nothing is scanned twice.
_STRING = rb'"(?:[^"\\\n]++|\\.)*+"?'
_IGNORED = rb'/\*.*?(?:\*/|\Z)|//[^\r\n]*|\\\r?\n|R"([^\s()\\"]{0,16})\(.*?(?:\)\1"|\Z)'
# Literals are matched so that the braces, quotes and slashes in them are passed over.
_CHARACTER = rb"'(?:[^'\\\n]|\\.){1,4}'"
_LEXEME = b"(?s)" + b"|".join([_IGNORED, _CHARACTER, _STRING])
_LIST = rb"""\{(?P<list>[^{}"',]*+,[^{}"']*+)"""
_INITIALIZER = rb"(?s)%b|%b|%b\s*+(?:%b\s*+)*+" % (_LIST, _CHARACTER, _STRING, _STRING)
_NUMBER = re.compile(
    rb"(?i)(?:\([\w :]+\) ?|\w+<[\w :]+> ?)?\(? ?([-+]?) ?"
    rb"(0x[0-9a-f]+|0b[01]+|[0-9]{1,10})[ul]* ?\)?"
)
# Python lacks `\?`, and takes exactly two digits after `\x`.
_ESCAPE = rb"\\(?:\\|\?|x(?![0-9a-fA-F]{2}(?![0-9a-fA-F]))([0-9a-fA-F]+))"
MODEL = "__the_model__"  # in an outline, it stands for the array's contents
_CHUNK = 1 << 20
_HEAD = 1 << 14  # most models start within this, which spares a scan of the whole file


def holds_model(source: bytes) -> bool:
    is_long = len(source) > _HEAD
    return any(_initializers(source[:_HEAD])) or (is_long and any(_initializers(source)))


def is_bare_model(data: bytes) -> bool:
    """Whether it is what an array may take in: a model's own bytes, or their numbers alone."""
    if data[4:8] in IDENTIFIERS:
        return True
    bare = re.match(rb'\s*+[-({"0-9]', without_comments(data[:_HEAD]))
    return bool(bare) and any(_initializers(data[:_HEAD]))


def _model(found: list[re.Match[bytes]]) -> bytes:
    if not found:
        raise ModelError(
            "there is no model in this file. The gate reads an array of bytes, "
            "as `xxd -i` writes it."
        )
    if len(found) > 1:
        raise GateError(f"this file holds {len(found)} models. Give each a file of its own.")
    (match,) = found
    after = match.string[match.end() : match.end() + 30]
    if not after:
        raise ModelError("the model's array has no end, so the file is cut short.")
    if not match["list"]:
        return _from_strings(match[0])
    if not after.startswith(b"}"):
        raise _no_byte(after)
    return _from_numbers(match["list"])


def contents(source: bytes, cache: Cache) -> bytes:
    """Return the model that a C file holds, or these bytes if they are a model's own."""
    if source[4:8] in IDENTIFIERS:
        return source
    if isinstance(model := unpacked(_parts(source, cache)[1]), Unknown):
        raise model
    return model


def outline(source: bytes, cache: Cache) -> bytes:
    """The file's code with MODEL for its model's contents, which is quick to preprocess."""
    return _parts(source, cache)[0]


def _parts(source: bytes, cache: Cache) -> tuple[bytes, bytes]:
    """One pass through the file gives its outline, and its model or why it has none."""
    key = cache.key("c-array", sha256(source))
    if entry := cache.get(key):
        return msgpack.decode(entry, type=tuple[bytes, bytes])
    if found := list(_initializers(source)):
        match = found[0]
        start = match.start() + 1 if match["list"] else match.start()
        code = b"%b %b %b" % (match.string[:start], MODEL.encode(), match.string[match.end() :])
    else:
        code = without_comments(source)
    try:
        parts = code, packed(_model(found))
    except GateError as error:
        parts = code, packed(Unknown.of(error))
    cache.put(key, msgpack.encode(parts))
    return parts


def without_comments(source: bytes) -> bytes:
    if source.startswith((b"\xff\xfe", b"\xfe\xff")):  # what `xxd -i >` writes in PowerShell
        source = source.decode("utf-16", errors="replace").encode()
    source = source.removeprefix(b"\xef\xbb\xbf")
    return re.sub(_LEXEME, lambda match: match[0] if match[0][0] in b"\"'" else b" ", source)


def _initializers(source: bytes) -> Iterator[re.Match[bytes]]:
    """Find each list of numbers or run of strings that starts as a model does."""
    code = without_comments(source)
    if re.match(rb'\s*+[-("0-9]', code):  # the inside of an array, for `#include`
        code = b"{%b}" % code
    for match in re.finditer(_INITIALIZER, code):
        if match["list"]:
            if _width(match["list"]):
                yield match
        elif match[0].startswith(b'"') and b"\\" in match[0][:4]:
            try:
                if _from_strings(match[0][:200].rpartition(b"\\")[0] + b'"')[4:8] in IDENTIFIERS:
                    yield match
            except ModelError:
                continue


def _width(body: bytes) -> int:
    """How many of a model's bytes each number holds, or 0 if the list is no model."""
    words = body.split(b",", 8)
    if _number(words[1]) in [int.from_bytes(each, "little") for each in IDENTIFIERS]:
        return 4
    return int(list(map(_number, words[4:8])) in [[*each] for each in IDENTIFIERS])


def _number(word: bytes) -> int | None:
    word = word.strip()
    if not (match := len(word) < 200 and _NUMBER.fullmatch(b" ".join(word.split()))):
        return None
    digits = match[2]
    octal = digits.isdigit() and digits.startswith(b"0") and max(digits) < ord("8")
    return int(match[1] + digits, 8 if octal else 10 if digits.isdigit() else 0)


def _bytes(word: bytes, width: int) -> bytes:
    value = _number(word)
    if value is None or not -(256**width) // 2 <= value < 256**width:
        raise _no_byte(word)
    return value.to_bytes(width, "little", signed=value < 0)


def _no_byte(word: bytes) -> ModelError:
    shown = b" ".join(word.strip()[:200].split())[:30].decode(errors="replace")
    return ModelError(f"the model's array holds `{shown}`, which is not a byte. Generate it again.")


def _from_numbers(body: bytes) -> bytes:
    width = _width(body)
    body = body.rstrip().removesuffix(b",") + b","
    # An array has millions of words, but few different ones.
    value, pieces, start = functools.cache(lambda word: _bytes(word, 1)[0]), [], 0
    while start < len(body):
        end = body.find(b",", min(start + _CHUNK, len(body) - 1))
        words = body[start:end].split(b",")
        pieces.append(
            bytes(map(value, words)) if width == 1 else b"".join(_bytes(w, width) for w in words)
        )
        start = end + 1
    return b"".join(pieces)


def _from_strings(literals: bytes) -> bytes:
    escapes = re.compile(_ESCAPE)
    try:
        inner = (escapes.sub(_escape, text[1:-1]) for text in re.findall(_STRING, literals, re.S))
        return b"".join(text.decode("unicode_escape").encode("latin-1") for text in inner)
    except UnicodeError:
        raise ModelError("the model's string has a broken escape. Generate it again.") from None


def _escape(match: re.Match[bytes]) -> bytes:
    if not match[1]:
        return b"?" if match[0] == b"\\?" else match[0]
    if (value := int(match[1], 16)) > 255:
        raise _no_byte(match[0])
    return b"\\x%02x" % value
