"""A script that imports a program once, and then runs it in a fork for each request.

    launcher.py PACKAGE FOLDERS SOCKET

Its Python is the program's own, so it imports only the standard library. Its other side is
`programs.py`.
"""

import contextlib
import gc
import importlib
import json
import os
import resource
import runpy
import signal
import socket
import sys

_LONGEST_REQUEST = 1 << 16
# Python's own 700 makes Vela collect far more often than it needs.
_OBJECTS_PER_COLLECTION = 100_000


def _next_request(listener: socket.socket) -> socket.socket:
    """Fork for each connection. Only the forks return, each with its own."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so the kernel clears them away
    while True:
        connection, _ = listener.accept()
        if os.fork() == 0:
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return connection
        connection.close()


def _watch_a_fork(connection: socket.socket) -> None:
    """Fork, and send the child's number and then its exit code. Only the child returns."""
    if child := os.fork():
        with contextlib.suppress(OSError):  # the job may have ended
            connection.send(b"%d" % child)
            connection.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        os._exit(0)
    connection.close()


def _become_the_jobs_program(connection: socket.socket) -> None:
    """Take on what a program that the job had started would inherit from it."""
    request, (lifeline, log), _, _ = socket.recv_fds(connection, _LONGEST_REQUEST, 2)
    _watch_a_fork(connection)
    folder, arguments, memory = json.loads(request)
    for source, stream in ((lifeline, 0), (log, 1), (log, 2)):
        os.dup2(source, stream)
    os.chdir(folder)
    resource.setrlimit(resource.RLIMIT_DATA, memory)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.argv[1:] = arguments


def _main(package: str, folders: str, listener: str) -> None:
    sys.path += folders.split("\n")
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    # Its `__main__` imports the program. A failure here leaves each job to start it, and see why.
    importlib.import_module(f"{package}.__main__")
    del sys.modules[f"{package}.__main__"]
    gc.freeze()  # a collection would only copy these pages into each fork
    _become_the_jobs_program(_next_request(socket.socket(fileno=int(listener))))
    try:
        runpy.run_module(package, run_name="__main__")
    except SystemExit as end:
        if end.code:
            raise
    os._exit(0)  # all is written, so Python need not take itself apart


if __name__ == "__main__":
    _main(*sys.argv[1:])
