import pytest

from tests.helpers import THREE_EVENTS


@pytest.fixture(autouse=True)
def _folder_with_three_events(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "three.csv").write_text(THREE_EVENTS)
