from collections import Counter
from datetime import date

import numpy as np
import pyarrow as pa
import pytest

from streamer import InputError
from streamer.errors import UnknownNodeError
from tests.helpers import engine, vectors_of
from tests.queries.helpers import BUY, buyers, exhaustive, ids


def test_an_embedding_is_the_exported_row(learned):
    first, second = learned.embeddings("item").slice(0, 2).to_pylist()
    assert learned.embedding(first["id"], "item") == first
    assert learned.embedding([second["id"], "nobody", first["id"]], "item") == [second, None, first]
    assert learned.embedding(first["id"], "user") is None
    assert learned.embedding([], "item") == []


def test_ids_are_text_and_a_lone_type_or_relation_need_not_be_named():
    with engine() as streamer:
        streamer.learn([{"timestamp": "2024-05-01T10:00:00Z", "src": 42, "dst": "042"}])
        assert ids(streamer.embedding(np.array([42]))) == ["42"]
        assert streamer.embedding("042")["last_seen"] == "2024-05-01T10:00:00Z"
        assert ids(streamer.similar(42)) == ["042"]
        assert ids(streamer.recommend(42, timestamp="2024-06-01")["targets"]) == ["042"]
        assert streamer.recommend(42, only_new=True)["targets"] == []


def test_ids_may_come_from_an_arrow_column(learned):
    items = learned.embeddings("item").slice(0, 3)
    assert learned.embedding(items["id"], "item") == items.to_pylist()
    assert learned.similar(items["id"][0], items["type"][0])


@pytest.mark.parametrize(
    "day", [date(2030, 1, 1), np.datetime64("2030-01-01", "ns"), pa.scalar(date(2030, 1, 1))]
)
def test_a_time_may_come_from_a_table(learned, events, day):
    (user,) = buyers(events, 1)
    expected = learned.recommend(user, "buy", timestamp="2030-01-01")
    assert learned.recommend(user, "buy", timestamp=day) == expected


@pytest.mark.parametrize("among", [None, "user"])
def test_similar_gives_the_nearest_by_cosine(learned, among):
    item, others = learned.embeddings("item")["id"][0].as_py(), learned.embeddings(among or "item")
    vectors, own = vectors_of(others), np.array(learned.embedding(item, "item")["vector"])
    cosines = vectors @ own / np.linalg.norm(vectors, axis=1) / np.linalg.norm(own)
    order = np.argsort(-cosines)[0 if among else 1 :][:5]
    found = learned.similar(item, "item", k=5, among=among)
    assert ids(found) == others["id"].take(order).to_pylist()
    assert [node["similarity"] for node in found] == pytest.approx(cosines[order], abs=1e-5)


@pytest.mark.parametrize("preset", ["hawkes", "thine", "htne"])
def test_recommend_ranks_by_the_intensity(events, preset):
    with engine(model={"preset": preset}) as streamer:
        streamer.learn(events[:1500])
        (user,) = buyers(events[:1500], 1)
        answer, scores = streamer.recommend(user, "buy"), exhaustive(streamer, user)
    assert answer["ranked_by"] == "intensity"
    given = [target["score"] for target in answer["targets"]]
    assert given == pytest.approx(list(scores.values())[:10], abs=1e-4)
    assert given == pytest.approx([scores[item] for item in ids(answer["targets"])], abs=1e-4)


def test_only_new_leaves_out_that_relations_earlier_targets(learned, events):
    (user,) = buyers(events, 1)
    rows = [row for row in events.to_pylist() if (row["src"], row["relation"]) == (user, "buy")]
    expected = set(exhaustive(learned, user)) - {row["dst"] for row in rows}
    assert set(ids(learned.recommend(user, "buy", k=1000, only_new=True)["targets"])) == expected


def test_a_pair_is_old_after_leaving_the_history_and_new_after_its_removal():
    with engine(graph={"history": 16}) as streamer:
        streamer.learn([{"timestamp": n, "src": "a", "dst": n} for n in range(40)])
        streamer.learn([{"timestamp": 40, "src": "a", "dst": 30, "op": "remove"}])
        assert ids(streamer.recommend("a", only_new=True)["targets"]) == ["30"]


def test_an_unknown_source_gets_the_relations_popular_targets(learned, events):
    sold = Counter(row["dst"] for row in events.to_pylist() if row["relation"] == "buy")
    answer = learned.recommend("nobody", **BUY, k=5)
    assert answer["ranked_by"] == "popularity"
    assert [sold[item] for item in ids(answer["targets"])] == [n for _, n in sold.most_common(5)]


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda s: s.embedding("a"), "type is needed; choose from .*'user'"),
        (lambda s: s.embedding("a", "usr"), "no type 'usr'"),
        (lambda s: s.embedding(1.5, "user"), "ids.0: .*string"),
        (lambda s: s.embedding("\ud800", "user"), "ids.0"),
        (lambda s: s.embedding(range(1001), "user"), "at most 1000"),
        (lambda s: s.similar("a", "user", k=0), "k: .*1"),
        (lambda s: s.recommend("a"), "several relations fit.*'user buy item'"),
        (lambda s: s.recommend("a", "buy", dst_type="user"), "no relation fits"),
        (lambda s: s.recommend("a", "buy", new=True), "new: Extra"),
        (lambda s: s.recommend("a", "buy", timestamp=5), "before the stream's clock"),
        (lambda s: s.explain("a", "b", "buy", timestamp="soon"), "soon"),
    ],
)
def test_a_bad_request_is_refused_with_its_reason_and_does_no_harm(learned, ask, message):
    with pytest.raises(InputError, match=message):
        ask(learned)
    assert learned.recommend("nobody", "buy")["targets"]


def test_similar_needs_a_known_node(learned):
    with pytest.raises(UnknownNodeError, match="'nobody' of type 'user'"):
        learned.similar("nobody", "user")


@pytest.mark.parametrize("left_out", list(BUY))
def test_score_infers_a_name_that_is_left_out(left_out):
    row = BUY | {"src": "ann", "dst": "kettle"}
    with engine() as streamer:
        streamer.learn([row | {"timestamp": time} for time in range(100)])
        short = {name: value for name, value in row.items() if name != left_out}
        whole, inferred, unseen = streamer.score([row, short, row | {left_out: "never seen"}])
    assert whole == pytest.approx(inferred, abs=1e-5) != unseen


def test_score_refuses_to_guess_between_relations():
    row = BUY | {"timestamp": 1, "src": "ann", "dst": "kettle"}
    with engine() as streamer:
        streamer.learn([row, row | {"relation": "view"}])
        with pytest.raises(InputError, match="several relations fit"):
            streamer.score([{"src": "ann", "dst": "kettle"}])
