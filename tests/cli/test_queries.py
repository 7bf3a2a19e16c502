import json

import pytest

from tests.helpers import command, engine

STEERING_ID = "[red]\x1b[2J"


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    folder = tmp_path_factory.mktemp("queries") / "state"
    purchase = {"src_type": "user", "relation": "buy", "dst_type": "item"}
    pairs = ("ann", "kettle"), ("bob", "kettle"), ("bob", STEERING_ID)
    with engine(folder) as streamer:
        streamer.learn(
            [purchase | {"timestamp": n, "src": a, "dst": b} for n, (a, b) in enumerate(pairs)]
        )
    return folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        (["embedding", "kettle", STEERING_ID, "--type", "item"], "kettle"),
        (["similar", "kettle", "--type", "item", "-k", "1"], "Similarity"),
        (["recommend", "nobody"], "most popular"),
        (["score", "ann", "kettle", STEERING_ID, "--timestamp", "9"], "Score"),
        (["explain", "ann", STEERING_ID], "kettle at 0; user bob buy item kettle at 1; user bob"),
    ],
)
def test_a_query_of_a_stopped_state_shows_ids_as_text_and_changes_no_file(state, arguments, shown):
    before = contents(state)
    output = command(*arguments, "--state", state).stdout
    assert shown in output
    assert r"[red]\x1b[2J" in output
    assert contents(state) == before


def test_json_is_what_the_class_gives(state):
    shown = command("recommend", "ann", "--only-new", "--state", state, "--json").stdout
    with engine(state) as streamer:
        assert json.loads(shown) == streamer.recommend("ann", only_new=True)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["embedding", "nobody", "--type", "user"], "no event has named 'nobody'"),
        (["similar", "ann"], "choose from 'user', 'item'"),
        (["recommend", "ann", "-k", "0"], "k: "),
    ],
)
def test_a_bad_query_fails_with_its_reason(state, arguments, reason):
    assert reason in command(*arguments, "--state", state, succeeds=False).output
