"""Every record and every node is accounted for, in memory and after reopening."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

from streamer import InputError, SettingsError, StateError, Streamer
from streamer.engine.ledger import MOST_REJECTS_KEPT
from streamer.graph.layout import MAX_RELATIONS
from streamer.sources.tables import deliver_table
from tests.helpers import engine, shop


def link(time, src="a", dst="b", **others):
    return {"timestamp": time, "src": src, "dst": dst, **others}


def counts(streamer):
    status = streamer.status()
    return status["records"], status["events"], status["rejected"]


def test_embeddings_count_each_nodes_events_with_a_self_loop_once_and_late_ones_too():
    draws = np.random.default_rng(0)
    events = [link(*row) for row in draws.integers([-50, 0, 0], [50, 9, 9], (500, 3)).tolist()]
    mentions = [
        (str(node), each["timestamp"]) for each in events for node in {each["src"], each["dst"]}
    ]
    assert len(mentions) < 2 * len(events)
    with engine() as streamer:
        streamer.learn(events)
        rows = streamer.embeddings().to_pylist()
    assert {row["id"]: row["events"] for row in rows} == Counter(node for node, _ in mentions)
    assert {row["id"]: row["last_seen"] for row in rows} == dict(sorted(mentions))


def test_ids_are_text_within_a_type():
    with engine(model={"dim": 6}) as streamer:
        streamer.learn([link(1, 42, 42, src_type="user", dst_type="item")])
        streamer.learn([link(2, "42", "042", src_type="user", dst_type="user")])
        users = streamer.embeddings("user")
        assert users.select(["id", "events"]).to_pydict() == {"id": ["42", "042"], "events": [2, 1]}
        assert users.schema.field("vector").type == pa.list_(pa.float32(), 6)
        assert streamer.status()["types"] == {"user": 2, "item": 1}
        with pytest.raises(InputError, match="no type 'planet'; choose from 'user', 'item'"):
            streamer.embeddings("planet")


def test_a_malformed_row_is_kept_with_its_place_and_reason(caplog):
    with engine() as streamer:
        streamer.learn([link(1), link("soon"), link(3)])
        (reject,) = streamer.rejects()
        assert counts(streamer) == (3, 2, 1)
    assert reject.place == "events row 1"
    assert "soon" in reject.reason
    assert "events row 1: timestamp (...) is neither a number" in caplog.text


def test_a_mostly_malformed_table_is_refused_whole_and_the_engine_goes_on():
    with engine() as streamer:
        with pytest.raises(InputError, match="2 of 3"):
            streamer.learn([link(1), link(2, dst=1.5), link(3, dst=1.5)])
        streamer.learn([link(4)])
        assert counts(streamer) == (1, 1, 0)


def test_all_rejects_are_counted_and_only_the_latest_kept(tmp_path):
    bad = MOST_REJECTS_KEPT * 3 // 4
    for call in range(2):
        with engine(tmp_path) as streamer:
            streamer.learn(
                [link(1)] * bad + [link(1, f"bad-{call}-{row}", 1.5) for row in range(bad)]
            )
    with engine(tmp_path) as streamer:
        assert counts(streamer) == (4 * bad, 2 * bad, 2 * bad)
        assert len(streamer.rejects()) == MOST_REJECTS_KEPT
        assert f"bad-1-{bad - 1}" in streamer.rejects()[-1].record


def test_a_daemons_relations_past_the_limit_are_rejected_and_the_others_still_learned(tmp_path):
    events = [link(time, relation=f"r{time}") for time in range(MAX_RELATIONS + 2)]
    events[-1]["dst"] = "only-in-a-reject"
    events.append(link(len(events), relation="r0"))
    with engine(tmp_path) as streamer:
        rivals = pa.array(["a"] * len(events), pa.large_string())
        scores = streamer.apply(deliver_table(events, streamer.times), rivals)
    assert np.isnan(scores).any(1).nonzero()[0].tolist() == [MAX_RELATIONS, MAX_RELATIONS + 1]
    with engine(tmp_path) as streamer:
        streamer.apply(deliver_table([link(len(events), relation="one-more")], streamer.times))
        assert counts(streamer) == (len(events) + 1, MAX_RELATIONS + 1, 3)
        assert streamer.status()["nodes"] == 2
        assert streamer.rejects()[0].place == f"events row {MAX_RELATIONS}"
        assert str(MAX_RELATIONS) in streamer.rejects()[0].reason
        assert np.isfinite(streamer.score([link(None, relation="one-more")])).all()


def test_a_state_remembers_its_settings_and_lets_free_ones_change(tmp_path):
    with engine(tmp_path, seed=5, model={"dim": 6, "row_rate": 0.5}) as streamer:
        streamer.learn([link(1)])
    with engine(tmp_path, model={"weight_rate": 0.02}) as streamer:
        streamer.learn([link(2)])
    with engine(tmp_path, seed=5) as streamer:
        model = streamer.settings.model
        assert (model.dim, model.row_rate, model.weight_rate) == (6, 0.5, 0.02)


def test_a_fixed_setting_cannot_change_and_the_refusal_leaves_the_state_free(tmp_path):
    with engine(tmp_path) as streamer:
        streamer.learn([link(1)])
    with pytest.raises(SettingsError, match=r"model\.dim is \d+ in this state.*become 6"):
        engine(tmp_path, model={"dim": 6})
    with engine(tmp_path) as streamer:
        assert counts(streamer) == (1, 1, 0)


def test_a_wrong_setting_is_refused_before_a_folder_is_made(tmp_path):
    with pytest.raises(SettingsError):
        engine(tmp_path / "state", dimension=6)
    assert not (tmp_path / "state").exists()


def test_declared_meta_paths_are_used_and_remembered(tmp_path):
    events, declared = shop(500), [["buy", "in_category", "~in_category"]]
    with engine(tmp_path, graph={"metapaths": declared}) as streamer:
        streamer.learn(events[:1])
        assert streamer.status()["metapaths"] == []
    with engine(tmp_path) as streamer:
        streamer.learn(events[1:])
        assert streamer.status()["metapaths"] == declared


def test_a_closed_engine_refuses_work_and_may_be_closed_again():
    streamer = engine()
    streamer.close()
    streamer.close()
    with pytest.raises(StateError, match="closed"):
        streamer.learn([link(1)])


def test_threads_that_share_an_engine_lose_no_event():
    def work(name):
        for time in range(100):
            streamer.learn([link(time, name, "shared")])
            assert np.isfinite(streamer.score([link(None, name)])).all()

    with engine() as streamer, ThreadPoolExecutor(3) as threads:
        list(threads.map(work, "xyz"))
        assert sorted(streamer.embeddings()["events"].to_pylist()) == [100, 100, 100, 300]


def test_the_unit_that_the_data_settled_may_be_named_but_not_changed(tmp_path):
    with engine(tmp_path) as streamer:
        streamer.learn([link(1_700_000_000 + n) for n in range(20)])
    for unit in "s", "auto":
        with engine(tmp_path, time={"unit": unit}) as streamer:
            streamer.learn([link(1_700_000_100)])
    with pytest.raises(SettingsError, match=r"time\.unit is 's' in this state"):
        engine(tmp_path, time={"unit": "ms"})


def test_one_event_dated_far_ahead_does_not_make_the_next_ones_late():
    with engine() as streamer:
        streamer.learn(
            [link(1_700_000_000 + n) for n in range(50)] + [link(9_000_000_000, "x", "y")]
        )
        assert streamer.status()["clock"] == 1_700_000_049
        assert np.isfinite(streamer.score([link(1_700_000_050)])).all()


def test_whether_a_relation_is_a_fact_is_fixed_once_it_has_edges(tmp_path):
    with engine(tmp_path, relations={"in": {"fact": True}}) as streamer:
        streamer.learn([link(1, relation="in")])
    with pytest.raises(SettingsError, match=r"relations\.in\.fact cannot become false"):
        Streamer(tmp_path, {"relations": {}})
    with Streamer(tmp_path, {"relations.follows.fact": True}) as streamer:
        assert streamer.settings.facts == {"in", "follows"}


def test_a_changed_mapping_is_logged_and_candidates_are_not_mapped(tmp_path, caplog):
    for src in "a", "b":
        with engine(tmp_path, mapping={"edges": [{"src": src, "dst": "c"}]}) as streamer:
            streamer.learn([{"time": 1, "a": "first", "b": "second", "c": "item"}])
            ids = streamer.embeddings()["id"].to_pylist()
            assert len(streamer.score([link(None, "null")])) == 1
    assert ids == ["first", "item", "second"]
    assert caplog.text.count("The mapping has changed") == 1
