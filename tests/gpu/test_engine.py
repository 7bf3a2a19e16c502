from unittest.mock import ANY

import numpy as np
import pyarrow as pa
import pytest

from streamer.engine import rehearsal
from streamer.models.encoding import ENCODERS
from tests.gpu.helpers import assert_close, assert_same_nodes, each_model, needs_gpu
from tests.helpers import engine, shop, vectors_of

pytestmark = needs_gpu

EVENTS = shop(1500)
ASKED = EVENTS[-200:].drop_columns("timestamp")
# Sums are taken in another order, and training spreads the rounding.
TOLERANCE = 0.02


@pytest.fixture(autouse=True)
def _short_rehearsal(monkeypatch):
    monkeypatch.setattr(rehearsal, "LEAST_STEPS", 20)
    monkeypatch.setattr(rehearsal, "MOST_WALKS_PER_NODE", 4)


@each_model
def test_auto_takes_the_gpu_by_its_index_once_that_has_passed_its_check(model):
    with engine(device="auto", model=model) as streamer:
        assert streamer.status()["device"].startswith("cuda:0 (")


@each_model
def test_a_stream_gives_the_vectors_and_scores_that_the_cpu_gives(model):
    with engine(device="cuda", model=model) as on_gpu, engine(model=model) as on_cpu:
        for streamer in on_gpu, on_cpu:
            streamer.learn(EVENTS)
            streamer.rehearse()
        assert_same_nodes(on_gpu.embeddings(), on_cpu.embeddings(), TOLERANCE)
        assert_close(on_gpu.score(ASKED), on_cpu.score(ASKED), TOLERANCE)
        loss = pytest.approx(on_cpu.status()["loss"], rel=TOLERANCE)
        assert on_gpu.status() == on_cpu.status() | {"loss": loss, "device": ANY}
        ranked = [[sums.events for _, sums in each.vitals.ranking()] for each in (on_gpu, on_cpu)]
        assert ranked[0] == ranked[1]
        assert on_gpu.vitals.gpu_memory_bytes() > on_cpu.vitals.gpu_memory_bytes() == 0


@pytest.mark.parametrize("encoder", ["mean", *ENCODERS])
def test_features_and_labels_give_what_the_cpu_gives(encoder):
    users = EVENTS.filter(np.array(EVENTS["src_type"]) == "user")["src"].unique().to_pylist()
    ids = [*users, "with no edge"]
    label = np.arange(len(ids)) % 3
    features = np.eye(3, 5)[label] + 0.1 * np.random.default_rng(0).normal(size=(len(ids), 5))
    columns = {"id": ids, "features": features.tolist(), "label": label}
    tables = []
    for device in "cuda", "cpu":
        with engine(device=device, model={"encoder": encoder}) as streamer:
            streamer.learn(EVENTS[:500])  # steps that `mean` replays, until the first record
            streamer.learn(pa.table({"type": ["user"] * len(ids), **columns}))
            streamer.learn(EVENTS[500:1000])
            tables.append(streamer.embeddings("user"))
    assert_close(*map(vectors_of, tables), TOLERANCE)
    assert_close(*(table["confidence"].to_numpy() for table in tables), TOLERANCE)


@each_model
@pytest.mark.parametrize(("first", "second"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_state_moves_between_devices(tmp_path, model, first, second):
    def answers(streamer):
        event = EVENTS.slice(999, 1).to_pylist()[0]
        types = {name: event[name] for name in ("src_type", "dst_type")}
        assert streamer.similar(event["src"], event["src_type"])
        assert streamer.recommend(event["src"], event["relation"], **types)
        assert streamer.explain(event["src"], event["dst"], event["relation"], **types)
        curves = streamer.vitals.decay_curves(np.array([1.0, 1000.0]))
        paths = [weight for _, weight in streamer.vitals.metapath_weights(10)]
        decays = [curve for part in curves.values() for curve in part.values()]
        return np.concatenate([streamer.score(ASKED), paths, *decays])

    with engine(tmp_path, device=first, model=model) as streamer:
        streamer.learn(EVENTS[:500])
        streamer.commit()  # so that the next holds only what has changed
        streamer.learn(EVENTS[500:1000])
        embeddings, expected = streamer.embeddings(), answers(streamer)
    with engine(tmp_path, device=second) as streamer:
        assert streamer.embeddings().equals(embeddings)
        assert_close(answers(streamer), expected, 1e-4)
        streamer.learn(EVENTS[1000:])
        streamer.rehearse()
        assert streamer.status()["skipped_steps"] == 0
        assert np.isfinite(vectors_of(streamer.embeddings())).all()
