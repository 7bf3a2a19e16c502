import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.helpers import bits_of, command, csv_lines, exported, shop, status_of
from tests.service.daemon import Daemon
from tests.store.helpers import contents, flip_a_byte

FIRST, LAST = 700, 1500
LINES = csv_lines(shop(LAST))


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learned")
    (folder / "first.csv").write_text("".join(LINES[: 1 + FIRST]))
    command("run", folder / "first.csv", "--state", folder / "state", "--no-rehearsal")
    command("backup", "--state", folder / "state", "--out", folder / "backup")
    return folder


@pytest.fixture(autouse=True)
def _with_a_state_and_its_backup(learned, tmp_path):
    shutil.copytree(learned, tmp_path, dirs_exist_ok=True)


def refusal(*arguments):
    return command(*arguments, succeeds=False).stderr


def edit_manifest(**changes):
    file = Path("backup/backup.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def table():
    return max(Path("backup").rglob("*.sst"), key=lambda path: path.stat().st_size)


def test_a_run_from_a_backup_of_a_running_state_gives_the_bits_of_one_never_interrupted(
    monkeypatch,
):
    monkeypatch.setenv("STREAMER_MEMORY_MAX_NODES", "32")
    Path("rest.csv").write_text("".join([LINES[0], *LINES[1 + FIRST :]]))
    command("run", "first.csv", "rest.csv", "--state", "whole", "--export", "expected")
    shutil.rmtree("state")
    with Daemon(Path(), "-", "--set=commit.every=1h", stdin=subprocess.PIPE) as daemon:
        daemon.process.stdin.write(Path("first.csv").read_bytes())
        daemon.process.stdin.flush()
        daemon.wait_until_learned(FIRST)
        assert f"{FIRST} events" in command("backup", "--state=state", "--out=live").stdout
        assert "not empty" in refusal("restore", "--from=live", "--state=state")
        daemon.process.stdin.write("".join(LINES[1 + FIRST :]).encode())
        daemon.process.stdin.close()
        assert daemon.wait() == 0
    assert status_of("state")["events"] == LAST
    shutil.rmtree("state")
    command("restore", "--from=live", "--state=state")
    assert status_of("state")["spilled_nodes"]
    command("run", "rest.csv", "--state=state", "--export=out")
    assert bits_of(exported(Path("out"))) == bits_of(exported(Path("expected")))


def test_a_restored_state_knows_what_it_has_read():
    command("restore", "--from=backup", "--state=new/state")
    assert status_of("new/state") == status_of("state")
    output = command("run", "first.csv", "--state=new/state", "--no-rehearsal").stdout
    assert f"Skipped {FIRST} records" in output


def test_a_backup_shares_no_file_and_no_command_changes_it():
    command("backup", "--state=state", "--out=copy")
    before = contents(Path("copy"))
    assert f"Intact: copy ({FIRST} events" in command("verify", "--from=copy").stdout
    command("restore", "--from=copy", "--state=new")
    assert "streamer restore --from" in refusal("run", "first.csv", "--state=copy")
    assert contents(Path("copy")) == before
    assert {path.stat().st_nlink for path in before if path.is_file()} == {1}


def test_the_root_of_a_new_volume_takes_a_backup_and_a_state(volume):
    (volume.path / "lost+found").mkdir()
    command("restore", "--from=backup", "--state", volume.path)
    Path("empty").mkdir()
    command("backup", "--state", volume.path, "--out=empty")
    assert f"{FIRST} events" in command("verify", "--from=empty").stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("backup --state=state --out=backup", "not empty"),
        ("backup --state=state --out=.", "not empty"),
        ("backup --state=state --out=state/backups/1", "inside its state"),
        ("backup --state=state --out=first.csv", "is a file"),
        ("backup --state=nowhere --out=new", "no state here"),
        ("restore --from=backup --state=state", "not empty"),
        ("restore --from=backup --state=backup", "not empty"),
        ("restore --from=state --state=new", "no whole backup"),
        ("verify --from=nowhere", "no whole backup"),
    ],
)
def test_a_mistaken_folder_is_refused_and_nothing_changes(arguments, words):
    before = contents(Path())
    assert words in refusal(*arguments.split())
    assert contents(Path()) == before


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda: flip_a_byte(table(), 5000), "sst does not match its checksum"),
        (lambda: table().write_bytes(table().read_bytes()[:1000]), "sst has 1,000 bytes"),
        (lambda: table().unlink(), "sst is missing"),
        (lambda: flip_a_byte(*Path("backup").rglob("MANIFEST-*"), -1), "does not match"),
        (lambda: Path("backup/backup.json").unlink(), "no whole backup"),
        (lambda: flip_a_byte(Path("backup/backup.json"), 0), "backup.json is not readable"),
        (lambda: edit_manifest(rows=1), "not 1 at commit"),
        (lambda: edit_manifest(files={}), "CURRENT"),
        (lambda: edit_manifest(files={"../x": {"bytes": 0, "sha256": ""}}), "not readable"),
        (lambda: edit_manifest(version=3), "version 3, and this release reads up to version 2"),
    ],
)
def test_a_damaged_backup_fails_verification_and_restores_nothing(damage, words):
    damage()
    assert words in refusal("verify", "--from=backup")
    assert words in refusal("restore", "--from=backup", "--state=new")
    assert not Path("new").exists()
