import json

import numpy as np
import pytest

from benchmarks.signal_stream import (
    HOPS,
    ITEMS_PER_TOPIC,
    METAPATHS,
    PATH_NAMES,
    TOPICS,
    signal_stream,
)
from streamer import SettingsError
from streamer.examples import BLANK
from streamer.graph.ids import texts_of
from streamer.queries.encoder_weights import ITSELF, relation_weights
from streamer.service.metrics import _model
from streamer.snapshots.export import export
from streamer.sources.tables import deliver_table
from tests.helpers import command, csv_lines, engine

VISITORS = 2500


@pytest.fixture(scope="module", params=HOPS)
def found(request):
    """An engine that has learned, the carrier, and purchases still to come with all before them."""
    events = signal_stream([request.param], VISITORS + 200, seed=0)
    later = events[5 * VISITORS :]
    is_purchase = np.arange(len(later)) % 5 == 4
    with engine(model={"encoder": "ie-hgcn"}) as streamer:
        streamer.learn(events[: 5 * VISITORS])
        streamer.freeze()
        streamer.learn(later.filter(~is_purchase))
        streamer.status()
        yield streamer, request.param, deliver_table(later.filter(is_purchase), streamer.times)


def test_ie_hgcn_ranks_first_the_one_path_with_the_signal(found):
    streamer, carrier, _ = found
    assert streamer.vitals.explanations()["metapaths"][0]["name"] == PATH_NAMES[carrier]


def test_masking_the_top_relation_costs_more_accuracy_than_masking_the_last(found):
    streamer, carrier, purchases = found
    graph, model = streamer._learner.graph, streamer._learner.model
    events = graph.look_up(purchases.events)
    names = purchases.events.dst.unique()
    assert len(names) > TOPICS * ITEMS_PER_TOPIC // 2
    items = graph.ids.look_up(
        texts_of(np.full(len(names), graph.schema.types["item"], "i4"), names)
    )
    topic = np.array(names.to_pylist(), int) // ITEMS_PER_TOPIC
    truth = np.array(purchases.events.dst.to_pylist(), int) // ITEMS_PER_TOPIC
    examples = graph.read_slots(events, np.tile(items, (len(truth), 1)))
    examples.instances[...] = examples.history[...] = BLANK  # so that only the encoder can know

    def accuracy(without):
        reach, around = graph.reading.reach, examples.around.copy()
        relation = [" ".join(each) for each in graph.schema.relations].index(without)
        is_masked = examples.around_kind[:, : reach.near] == 2 * relation
        around[np.hstack([is_masked, is_masked.repeat(reach.far, 1)])] = BLANK
        terms = model.score_terms(examples._replace(around=around))[:, :, 1]
        return np.mean(topic[terms.argmax(1)] == truth)

    weights = relation_weights(graph, model, int(events.source[0]))
    assert sum(each["weight"] for each in weights) == pytest.approx(1)
    top, last = (each["name"] for each in weights if each["name"] != ITSELF)
    assert top.endswith(carrier)
    assert accuracy(without=top) + 0.3 < accuracy(without=last)


def test_the_manifest_and_the_metrics_hold_the_tables(found, tmp_path):
    streamer, carrier, _ = found
    manifest = json.loads((export(streamer, tmp_path) / "manifest.json").read_text())
    assert manifest["explanations"] == streamer.vitals.explanations()
    samples = {family.name: family.samples for family in _model(streamer)}
    assert samples["streamer_encoder_path_weight"][0].labels == {"path": PATH_NAMES[carrier]}
    weights = [sample.value for sample in samples["streamer_encoder_relation_weight"]]
    assert sum(weights) == pytest.approx(1)


def test_evolutions_weights_follow_a_signal_that_moves():
    events = signal_stream(["advert", "mail"], VISITORS, seed=0)
    with engine(model={"encoder": "evolution"}, graph={"metapaths": METAPATHS}) as streamer:
        streamer.learn(events)
        streamer.status()
        explained = streamer.vitals.explanations(streamer.times.show)
    before = [each for each in explained["over_time"] if each["time"] < len(events) // 2]
    assert before[-1]["weights"][PATH_NAMES["advert"]] > 0.6
    assert explained["over_time"][-1]["weights"][PATH_NAMES["mail"]] > 0.6
    assert explained["metapaths"][0]["name"] == PATH_NAMES["mail"]


def test_the_report_shows_the_weights_with_names_as_text(tmp_path, monkeypatch):
    monkeypatch.setattr("streamer.engine.rehearsal.LEAST_STEPS", 1)
    monkeypatch.setattr("streamer.engine.rehearsal.MOST_WALKS_PER_NODE", 1)
    path, page = tmp_path / "events.csv", tmp_path / "report.html"
    path.write_text("".join(csv_lines(signal_stream(["mail"], 60, 0))).replace("open", "<i>open"))
    command("evaluate", path, "--set", "model.encoder=evolution", "--html", page)
    section = page.read_text().split('<section id="encoder">')[1].split("</section>")[0]
    assert "Meta-path weights over time" in section
    assert "visitor &lt;i&gt;open mail" in section


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        ({"preset": "thine", "encoder": "hetsann"}, "needs model.preset = 'hawkes'"),
        ({"preset": "htne", "encoder": "evolution"}, "needs model.preset = 'hawkes'"),
        ({"encoder": "ie-hgcn", "dim": 10}, "does not divide"),
        ({"without": ["time"]}, "parts of the evolution encoder"),
    ],
)
def test_settings_that_contradict_each_other_are_refused(model, reason):
    with pytest.raises(SettingsError, match=reason):
        engine(model=model)
