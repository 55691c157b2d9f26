"""Takes the arguments of `python -m` or `python -c`, and has the fork server run them.

It stands in for the forked process: it forwards SIGINT and SIGTERM, and exits with the same status. If it is killed,
so is that process. It runs without site-packages, so that it starts quickly.
"""

import marshal
import os
import resource
import signal
import socket
import sys

SOCKET_VARIABLE = "CADNODE_TEST_FORK_SERVER"


def list_open_descriptors():
    names = os.listdir("/dev/fd")  # noqa: PTH208 (pathlib is slow to import)
    return [int(name) for name in names if os.access(f"/dev/fd/{name}", os.F_OK)]  # without that of the listing


def main():
    descriptors = list_open_descriptors()
    request = {
        "arguments": sys.argv[1:],
        "descriptors": descriptors,
        "directory": os.getcwd(),  # noqa: PTH109
        "environment": dict(os.environ),
        "pid": os.getpid(),
        "umask": os.umask(0),
    }
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(os.environ[SOCKET_VARIABLE])
    socket.send_fds(connection, [b"\0"], descriptors)
    connection.sendall(marshal.dumps(request))
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: connection.sendall(bytes([number])))
    exit_code = int(connection.makefile().readline())
    if exit_code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if exit_code != -signal.SIGKILL:
            signal.signal(-exit_code, signal.SIG_DFL)
        signal.raise_signal(-exit_code)
    os._exit(exit_code)


if __name__ == "__main__":
    main()
