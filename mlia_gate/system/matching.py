"""Run a policy's regular expression, which may take for ever, under a time limit.

It runs in a child process, since nothing else can stop `re` on every platform and in any thread.
"""

import json
import subprocess
import sys

from mlia_gate.errors import GateError
from mlia_gate.system.cache import Cache
from mlia_gate.system.files import sha256

Span = tuple[int, int]

SECONDS = 5
# The child also ends itself, in case the gate is killed first.
_SCRIPT = """
import faulthandler, itertools, json, re, sys
pattern, text, most, seconds = json.load(sys.stdin.buffer)
faulthandler.dump_traceback_later(seconds + 1, exit=True)
if sys.platform == "linux":
    import resource
    if resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
matches = itertools.islice(re.finditer(pattern, text), most)
print(json.dumps([match.span(1) for match in matches]))
"""


def group_spans(pattern: str, text: str, most: int, cache: Cache) -> list[Span]:
    """Return where the group lies in each of the first matches. It is -1 if it took no part."""
    question = json.dumps([pattern, text, most, SECONDS]).encode()
    key = cache.key("spans", _SCRIPT, sha256(question))
    if (answer := cache.get(key)) is None:
        cache.put(key, answer := _ask_a_child(question))
    return [(start, end) for start, end in json.loads(answer)]


def _ask_a_child(question: bytes) -> bytes:
    remedy = "Start it with plain text, and avoid one repetition inside another, as in `(a+)+`."
    try:
        child = subprocess.run(
            [sys.executable, "-I", "-S", "-c", _SCRIPT],
            input=question,
            capture_output=True,
            timeout=SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise GateError(f"the pattern took over {SECONDS} seconds. {remedy}") from None
    if child.returncode:
        raise GateError(f"the pattern could not be run within its memory and time. {remedy}")
    return child.stdout
