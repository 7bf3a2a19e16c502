"""A socket in the state folder, through which commands reach a running process.

A request is one line of JSON, and so is its answer. Only the process's own user can connect.
Open files may come before an answer, each with a space.
"""

import json
import logging
import os
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from streamer.errors import InputError, StateError, StreamerError

log = logging.getLogger(__name__)

SOCKET_FILE = "control.sock"
MAX_ADDRESS_BYTES = 100
MAX_REQUEST_BYTES = 2**20
RECEIVE_BYTES = 2**16
REQUEST_SECONDS = 10
POLL_SECONDS = 0.05

Verbs = Mapping[str, Callable[..., Any]]


class NobodyListensError(StateError):
    pass


class Loan(NamedTuple):
    """An answer that comes with open files, by name. Whoever gets it closes them."""

    facts: Any
    files: dict[str, BinaryIO]


class _Handler(socketserver.StreamRequestHandler):
    server: "ControlServer"
    timeout = REQUEST_SECONDS

    def handle(self) -> None:
        with suppress(BrokenPipeError, ConnectionResetError):  # the caller has gone
            if request := self.rfile.readline(MAX_REQUEST_BYTES):
                self.wfile.write(json.dumps(self._answer(json.loads(request))).encode() + b"\n")

    def _answer(self, request: dict[str, Any]) -> dict[str, Any]:
        verb = self.server.verbs.get(request["verb"])
        if verb is None:
            return {"error": "the running streamer is too old for this command; restart it"}
        try:
            result = verb(**request["arguments"])
        except StreamerError as error:
            return {"error": str(error)}
        if not isinstance(result, Loan):
            return {"result": result}
        with ExitStack() as lent:
            for file in [*map(lent.enter_context, result.files.values())]:
                socket.send_fds(self.connection, [b" "], [file.fileno()])
        return {"result": result.facts, "files": list(result.files)}


class ControlServer(socketserver.ThreadingUnixStreamServer):
    """Listens from the start, so that a request made during start-up waits for its answer."""

    request_queue_size = 64

    def __init__(self, folder: Path) -> None:
        self._path = folder / SOCKET_FILE
        self.verbs: Verbs = {}
        try:
            # The caller holds the state, so a socket here is that of a process that was killed.
            self._path.unlink(missing_ok=True)
            with _address(folder) as address:
                super().__init__(address, _Handler)
        except OSError as error:
            raise StateError(
                f"{self._path}: cannot make the control socket: {error}; "
                "put the state on a local file system"
            ) from error

    def server_activate(self) -> None:
        self._path.chmod(0o600)  # nobody can connect until the socket listens
        super().server_activate()

    def server_close(self) -> None:
        super().server_close()
        with suppress(OSError):
            self._path.unlink()

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.exception("A request on the control socket failed")

    @contextmanager
    def answering(self, verbs: Verbs) -> Iterator[None]:
        self.verbs = verbs
        threading.Thread(None, self.serve_forever, "streamer-control", (POLL_SECONDS,)).start()
        try:
            yield
        finally:
            self.shutdown()


def ask(folder: Path, verb: str, /, **arguments: Any) -> Any:
    """The answer of the process that holds the state in `folder`."""
    request = json.dumps({"verb": verb, "arguments": arguments}).encode() + b"\n"
    if len(request) > MAX_REQUEST_BYTES:
        raise InputError(f"the request is over {MAX_REQUEST_BYTES:,} bytes; ask for less at once")
    with ExitStack() as opened:
        line, files = _exchange(folder, request, opened)
        if not line.endswith(b"\n"):
            raise StateError(
                f"{folder}: the streamer that holds the state did not answer; see its log"
            )
        answer = json.loads(line)
        if "error" in answer:
            raise StreamerError(answer["error"])
        if "files" not in answer:
            return answer["result"]
        if len(files) < len(answer["files"]):
            raise StateError(
                f"{folder}: cannot open all {len(answer['files']):,} files of the state; "
                "raise the limit on open files, as with `ulimit -n`"
            )
        opened.pop_all()
        return Loan(answer["result"], dict(zip(answer["files"], files, strict=True)))


def _exchange(folder: Path, request: bytes, opened: ExitStack) -> tuple[bytes, list[BinaryIO]]:
    parts: list[bytes] = []
    files: list[BinaryIO] = []
    try:
        with socket.socket(socket.AF_UNIX) as connection, _address(folder) as address:
            connection.connect(address)
            connection.sendall(request)
            while not parts or (parts[-1] and not parts[-1].endswith(b"\n")):
                part, descriptors, *_ = socket.recv_fds(connection, RECEIVE_BYTES, 1)
                parts.append(part)
                files += [opened.enter_context(os.fdopen(each, "rb")) for each in descriptors]
    except PermissionError:
        raise StateError(
            f"{folder}: the state or its streamer is another user's; run this as that user"
        ) from None
    except OSError as error:
        raise NobodyListensError(str(error)) from None
    return b"".join(parts), files


@contextmanager
def _address(folder: Path) -> Iterator[str]:
    """A socket's address is limited in length, so a deep folder is named by its descriptor."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        path = str(folder / SOCKET_FILE)
        is_short = len(os.fsencode(path)) <= MAX_ADDRESS_BYTES
        yield path if is_short else f"/proc/self/fd/{descriptor}/{SOCKET_FILE}"
    finally:
        os.close(descriptor)
