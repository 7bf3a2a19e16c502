import socket
import threading

import pytest

from streamer.errors import StreamerError
from streamer.service.control import SOCKET_FILE, ControlServer, Loan, ask


def test_lent_files_arrive_by_name_with_a_long_answer_and_the_lender_closes_its_own(tmp_path):
    files = {}
    for name in map(str, range(300)):  # more than one message can carry
        (tmp_path / name).write_text(name)
        files[name] = (tmp_path / name).open("rb")
        (tmp_path / name).unlink()
    facts = "long" * 100_000
    with ControlServer(tmp_path) as server, server.answering({"lend": lambda: Loan(facts, files)}):
        loan = ask(tmp_path, "lend")
    assert loan.facts == facts
    assert all(file.closed for file in files.values())
    assert list(loan.files) == list(files)
    for name, file in loan.files.items():
        with file:
            assert file.read() == name.encode()


def test_a_caller_that_is_killed_leaves_no_file_open_and_no_error(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    file, has_gone, was_asked = (
        (tmp_path / "file").open("w+b"),
        threading.Event(),
        threading.Event(),
    )

    def lend():
        was_asked.set()
        has_gone.wait()
        return Loan(None, {"file": file})

    with ControlServer(tmp_path) as server, server.answering({"lend": lend}):
        with socket.socket(socket.AF_UNIX) as caller:
            caller.connect(SOCKET_FILE)
            caller.sendall(b'{"verb": "lend", "arguments": {}}\n')
        has_gone.set()
        assert was_asked.wait(60)
    assert file.closed
    assert not caplog.records


def test_a_verb_that_the_running_release_lacks_is_explained(tmp_path):
    with (
        ControlServer(tmp_path) as server,
        server.answering({}),
        pytest.raises(StreamerError, match="restart it"),
    ):
        ask(tmp_path, "backup")
