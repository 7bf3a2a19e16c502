import re
import shlex
from pathlib import Path

import pytest

from streamer.config import KEYS, gather, resolve
from tests.helpers import command

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language, pages=PAGES):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [block for page in pages for block in pattern.findall(page.read_text())]


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_readmes_file_commands_run():
    block = next(each for each in blocks("sh", PAGES[:1]) if each.startswith("streamer generate"))
    for line in block.splitlines():
        command(*shlex.split(line, comments=True)[1:])
    assert Path("out/latest/embeddings.parquet").exists()


def test_the_python_examples_run():
    examples = blocks("python")
    assert examples
    for example in examples:
        exec(example, {})


def test_the_settings_examples_are_valid():
    examples = blocks("toml")
    assert examples
    for example in examples:
        Path("example.toml").write_text(example)
        assert resolve(gather(Path("example.toml"), {}, [])) != resolve({})


def test_the_settings_page_lists_exactly_the_keys():
    page = (ROOT / "docs/settings.md").read_text()
    assert re.findall(r"^\| `([\w.]+)` \|", page, re.MULTILINE) == list(KEYS)
