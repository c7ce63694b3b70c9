"""Take a model out of a C or C++ source file."""

import re
from collections.abc import Iterator

from mlia_gate.errors import ModelError
from mlia_gate.model.reader import refuse_lfs_pointer

_COMMENT = rb"/\*.*?(?:\*/|\Z)|//[^\n]*"
_STRING = rb'"(?:[^"\\\n]++|\\.)*+"?'
# Comments and character literals are matched so that braces and quotes in them are passed over.
_TOKEN = re.compile(
    _COMMENT + rb"|'(?:[^'\\\n]|\\.){1,4}'|(?P<brace>\{)|(?P<text>(?:" + _STRING + rb"\s*)++)", re.S
)
_BODY = re.compile(rb"(?:[^{}/]++|" + _COMMENT + rb"|/)*+", re.S)
_NUMBER = re.compile(
    rb"(?:\([\w\s:]+\)\s*|\w+<[\w\s:]+>\s*)?\(?\s*([-+]?)\s*(0x[0-9a-f]+|0b[01]+|[0-9]{1,9})[ul]*\s*\)?",
    re.I,
)
_CHUNK = 1 << 20


def holds_model(source: bytes) -> bool:
    return source.startswith(b"version https://git-lfs.") or any(_initializers(source))


def extract(source: bytes) -> bytes:
    refuse_lfs_pointer(source)
    found = list(_initializers(source))
    if not found:
        raise ModelError(
            "there is no TFLite model in this file. The gate reads an array of bytes, "
            "as `xxd -i` writes it, from a UTF-8 file."
        )
    if len(found) > 1:
        raise ModelError(f"this file holds {len(found)} models. Give each a file of its own.")
    (match,) = found
    if match.re is _TOKEN:
        return _from_strings(match[0])
    if source[match.end() : match.end() + 1] != b"}":
        raise ModelError("the model's array has no closing brace, so the file is cut short.")
    return _from_numbers(match[0])


def _initializers(source: bytes) -> Iterator[re.Match[bytes]]:
    """Find each list of numbers or run of strings that starts as a TFLite file does."""
    position = 0
    while token := _TOKEN.search(source, position):
        position = token.end()
        if token["brace"] and (body := _BODY.match(source, position)):
            head = source[position : min(body.end(), position + 4096)]
            if _starts_model(re.sub(_COMMENT, b" ", head, flags=re.S).split(b",", 8)[4:8]):
                yield body
            if b'"' not in head and b"'" not in head:
                position = body.end()
        elif token["text"] and b"\\" in token[0][:4]:
            try:
                if _from_strings(token[0][:200].rpartition(b"\\")[0] + b'"')[4:8] == b"TFL3":
                    yield token
            except ModelError:
                continue


def _starts_model(words: list[bytes]) -> bool:
    try:
        return bytes(map(_byte, words)) == b"TFL3"
    except ModelError:
        return False


def _byte(word: bytes) -> int:
    if match := _NUMBER.fullmatch(word.strip()[:80]):
        digits = match[2]
        octal = digits.isdigit() and digits.startswith(b"0") and max(digits) < ord("8")
        value = int(match[1] + digits, 8 if octal else 10 if digits.isdigit() else 0)
        if -128 <= value <= 255:
            return value & 0xFF
    shown = b" ".join(word.split())[:30].decode(errors="replace")
    raise ModelError(f"the model's array holds `{shown}`, which is not a byte. Generate it again.")


class _Bytes(dict[bytes, int]):
    """An array has millions of words but few different ones."""

    def __missing__(self, word: bytes) -> int:
        self[word] = _byte(word)
        return self[word]


def _from_numbers(body: bytes) -> bytes:
    if b"/" in body:
        body = re.sub(_COMMENT, b" ", body, flags=re.S)
    body = body.rstrip().removesuffix(b",") + b","
    value, pieces, start = _Bytes().__getitem__, [], 0
    while start < len(body):
        end = body.find(b",", min(start + _CHUNK, len(body) - 1))
        pieces.append(bytes(map(value, body[start:end].split(b","))))
        start = end + 1
    return b"".join(pieces)


def _from_strings(literals: bytes) -> bytes:
    try:
        inner = (literal[1:-1] for literal in re.findall(_STRING, literals, re.S))
        # `\?` is the one escape of C's that Python lacks.
        known = (re.sub(rb"(\\\\)|\\(\?)", rb"\1\2", text) for text in inner)
        return b"".join(text.decode("unicode_escape").encode("latin-1") for text in known)
    except UnicodeError:
        raise ModelError("the model's string has a broken escape. Generate it again.") from None
