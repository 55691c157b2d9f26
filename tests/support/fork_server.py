"""Runs Python commands in processes that are forked from one that has imported cadnode, which saves seconds each.

`PYTHON` replaces `sys.executable` in a command. The forked process gets the caller's arguments, environment, directory,
file descriptors and namespaces. What it starts with `multiprocessing`, such as a node's worker, is forked too.
"""

import atexit
import ctypes
import fcntl
import gc
import importlib
import marshal
import multiprocessing
import os
import runpy
import select
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support import fork_client
from tests.support.fork_client import SOCKET_VARIABLE

_CLIENT = (sys.executable, "-IS", fork_client.__file__)
PYTHON = _CLIENT if "PYTEST_VERSION" in os.environ else (sys.executable,)  # benchmarks measure the real start
_MAX_DESCRIPTOR_COUNT = 200
_SPARE_DESCRIPTOR = 512  # above any that a client has open


@contextmanager
def run_fork_server():
    """Serves this process and its descendants during the block. The server imports nothing until its first request."""
    with tempfile.TemporaryDirectory() as directory:
        os.environ[SOCKET_VARIABLE] = f"{directory}/socket"
        script = _get_server_path("python")
        script.write_text(f'#!/bin/sh\nexec {shlex.join(_CLIENT)} "$@"\n')
        script.chmod(0o700)
        with socket.create_server(os.environ[SOCKET_VARIABLE], family=socket.AF_UNIX) as listener:
            server = subprocess.Popen(
                [sys.executable, "-m", __name__, str(listener.fileno())],
                cwd=Path(__file__).parents[2],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[listener.fileno()],
            )
        with server:
            yield


def get_forked_pid(pid):
    """Returns the ID of the process that runs the command of the client `pid`, or `pid` if that is no client."""
    with suppress(KeyError, FileNotFoundError):
        return int(_get_server_path(str(pid)).readlink().name)
    return pid


def _get_server_path(name):
    return Path(os.environ[SOCKET_VARIABLE]).with_name(name)


def _serve(listener):
    """Returns a request in each forked process. The server itself exits once its standard input is closed."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # leaves no zombies
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        importlib.import_module("tests.support.preload")
        gc.freeze()  # or each forked process copies the pages that its garbage collector visits
        connection, _ = listener.accept()
        if os.fork() == 0:
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return _fork_for_client(connection)
        connection.close()
    os._exit(0)


def _fork_for_client(connection):
    """Returns the client's request in a new process. The calling process reports its exit code, and exits."""
    _, received, _, _ = socket.recv_fds(connection, 1, _MAX_DESCRIPTOR_COUNT)
    with connection.makefile("rb", buffering=0) as stream:
        request = marshal.load(stream)
    if (pid := os.fork()) == 0:
        connection.close()
        _move_descriptors(received, request["descriptors"])
        return request

    for descriptor in (*received, sys.stderr.fileno()):
        os.close(descriptor)
    link = _get_server_path(str(request["pid"]))
    link.symlink_to(str(pid))
    threading.Thread(target=_forward_signals, args=(connection, pid), daemon=True).start()
    exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with suppress(OSError):
        link.unlink()
        connection.sendall(b"%d\n" % exit_code)
    os._exit(0)


def _forward_signals(connection, pid):
    with suppress(OSError):
        while number := connection.recv(1):
            os.kill(pid, ord(number))
    os.kill(pid, signal.SIGKILL)  # the client was killed


def _move_descriptors(sources, targets):
    spares = [fcntl.fcntl(source, fcntl.F_DUPFD, _SPARE_DESCRIPTOR) for source in sources]
    for source in sources:
        os.close(source)
    for spare, target in zip(spares, targets, strict=True):
        os.dup2(spare, target)
        os.close(spare)


def _enter_namespaces(pid):
    """Enters those that `unshare` or `nsenter` gave to the process `pid`."""
    paths = [Path(f"/proc/{pid}/ns/{kind}") for kind in ("user", "net", "mnt")]
    for file in [path.open() for path in paths if path.exists() and not path.samefile(f"/proc/self/ns/{path.name}")]:
        with file:
            if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), 0):
                raise OSError(ctypes.get_errno(), "setns failed", file.name)


def _run_request(request):
    _enter_namespaces(request["pid"])
    os.chdir(request["directory"])
    os.umask(request["umask"])
    multiprocessing.set_executable(_get_server_path("python"))
    os.environ.clear()
    os.environ.update(request["environment"], ORT_DISABLE_TELEMETRY="1")  # as importing cadnode does
    sys.path[:0] = [request["directory"], *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    arguments = request["arguments"]
    index = next(index for index, argument in enumerate(arguments) if argument in ("-m", "-c"))
    option, target, *rest = arguments[index:]
    sys.argv = [option, *rest]
    if option == "-m":
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        exec(target, {"__name__": "__main__"})


def main():
    exit_code = 1

    @atexit.register  # the first, so it runs last
    def exit_without_unloading_modules():
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        os._exit(exit_code)

    try:
        _run_request(_serve(socket.socket(fileno=int(sys.argv[1]))))
        exit_code = 0
    except SystemExit as stop:
        exit_code = 1 if isinstance(stop.code, str) else stop.code or 0
        raise


if __name__ == "__main__":
    main()
