"""Check the files that are named as candidates from bytes, in one call of the Python API.

With `--thread` it first starts a thread, as training code has, so that it may not fork.
"""

import sys
import threading
from pathlib import Path

import mlia_gate

if "--thread" in sys.argv:
    threading.Thread(target=threading.Event().wait, daemon=True).start()
paths = [Path(word) for word in sys.argv[1:] if word != "--thread"]
report = mlia_gate.check({path.stem: path.read_bytes() for path in paths}, figures=False)
sys.exit(report.exit_code)
