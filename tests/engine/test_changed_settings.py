"""Every key, changed on a state that exists, is either applied or refused with its reason."""

import logging
import shutil
from operator import attrgetter

import msgspec
import numpy as np
import pytest
import torch

from streamer import SettingsError, Streamer
from streamer.config import FIXED, KEYS, resolve
from streamer.engine.opening import open_state
from streamer.sources.tables import deliver_table
from tests.helpers import THREE_EVENTS, bits_of, command, engine, shop, status_of

EVENTS = shop(600)
PAST, NEXT = EVENTS[:400], EVENTS[400:]
PATH = ["view", "~cart", "view"]

# By key: another value, and words of the reason.
REFUSED = {
    "seed": (1, "random start"),
    "model.preset": ("thine", "each preset"),
    "model.encoder": ("hetsann", "that encoder"),
    "model.dim": (8, "that length"),
    "model.negatives": (2, "scale of scores"),
    "model.layers": (1, "that many layers"),
    "model.heads": (2, "that many heads"),
    "model.fan_out": (4, "that many neighbours"),
    "model.without": (["time"], "those parts"),
    "graph.history": (16, "stored history"),
    "graph.pairs": (16, "pair counters"),
    "time.unit": ("ns", "stored times"),
    "repeats.window": (5, "event ids"),
}
# These change what the next events teach.
LEARNING = {
    "model.row_rate": 0.5,
    "model.weight_rate": 0.02,
    "graph.metapaths": [PATH],
    "relations": {"view": {"weight": 3.0, "fact": False}},
    "rehearsal.enabled": False,
    "input.placeholders": [NEXT["src"][0].as_py()],
}
APPLIED = LEARNING | {
    "device": "auto",
    "threads": 2,
    "graph.threads": 3,
    "model.dropout": 0.1,
    "memory.max_nodes": 5000,
    "ttl": {"user": "90d"},
    "commit.every": "1m",
    "erasure.purge_after": "5m",
    "time.format": "%d/%m/%Y",
    "time.max_ahead": "2d",
    "repeats.overlap": 1000,
    "input.separator": ";",
    "input.columns": ["timestamp", "src", "dst"],
    "input.float_ids": "text",
    "input.decimal_mark": ",",
    "mapping.timestamp": "at",
    "mapping.event_id": "id",
    "mapping.edges": [{"src": "a", "dst": "b"}],
    "snapshot.every": "1h",
    "snapshot.keep": 2,
    "snapshot.period": "day",
    "snapshot.formats": ["npy"],
    "snapshot.types": ["user"],
    "snapshot.min_events": 2,
    "snapshot.relation": "buy",
    "snapshot.tolerance": 0.5,
    "kafka.group": "other",
    "kafka.tls": True,
    "kafka.ca_file": "ca.pem",
    "kafka.cert_file": "client.pem",
    "kafka.key_file": "client.key",
    "kafka.sasl": "PLAIN",
    "kafka.username": "ann",
    "kafka.password_file": "password",
    "registry.url": "http://127.0.0.1",
    "registry.ca_file": "ca.pem",
    "registry.credentials_file": "credentials",
    "avro.schema_file": "event.avsc",
    "avro.header": True,
}
# Keys that have an effect only beside another.
NEEDS = {
    "kafka.key_file": "kafka.cert_file",
    "kafka.username": "kafka.sasl",
    "registry.ca_file": "registry.url",
    "registry.credentials_file": "registry.url",
    "avro.header": "avro.schema_file",
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    with engine(folder) as streamer:
        streamer.learn(PAST)
    return folder


@pytest.fixture
def state(original, tmp_path, caplog):
    caplog.set_level(logging.INFO, "streamer")
    return shutil.copytree(original, tmp_path / "state")


def remembered(state):
    with open_state(state, {}, create=False) as opened:
        return resolve({}, opened.header.settings)


def test_every_key_is_either_applied_or_refused():
    assert sorted([*APPLIED, *REFUSED]) == sorted(KEYS)
    assert FIXED.keys() == REFUSED.keys()


@pytest.mark.parametrize("key", REFUSED)
def test_a_fixed_key_is_refused_with_its_reason_but_may_be_repeated(original, key):
    value, reason = REFUSED[key]
    with pytest.raises(SettingsError, match=f"{key} is .* in this state.*because .*{reason}"):
        engine(original, **{key: value})
    made = resolve({key: value})
    assert resolve({key: value}, msgspec.json.decode(msgspec.json.encode(made))) == made


def test_any_other_key_is_logged_and_remembered_by_a_run_that_learns_nothing(state, caplog):
    before, wanted = remembered(state), resolve(APPLIED)
    with Streamer(state, APPLIED) as streamer:
        assert streamer.settings == wanted
    assert remembered(state) == wanted
    for key in APPLIED:
        assert attrgetter(key)(wanted) != attrgetter(key)(before)
        subject = "The mapping" if key.startswith("mapping.") else key
        assert f"{subject} has changed" in caplog.text
    caplog.clear()
    Streamer(state, APPLIED).close()
    assert "changed" not in caplog.text


def taught(state, config):
    with engine(state, **config) as streamer:
        streamer.learn(NEXT)
        return bits_of(streamer.embeddings())


@pytest.mark.parametrize("key", LEARNING)
def test_a_change_takes_effect_on_the_next_events(state, tmp_path, key):
    twin = shutil.copytree(state, tmp_path / "twin")
    assert taught(state, {key: LEARNING[key]}) != taught(twin, {})


@pytest.mark.parametrize(("key", "other"), NEEDS.items())
def test_a_change_that_needs_another_key_is_refused_without_it(original, key, other):
    with pytest.raises(SettingsError, match=f"changing {key} would have no effect: {other}"):
        engine(original, **{key: APPLIED[key]})


@pytest.mark.parametrize("key", ["model.dropout", "model.weight_rate", "graph.metapaths"])
def test_a_key_that_the_preset_does_not_read_is_refused_as_a_change(tmp_path, key):
    with engine(tmp_path, model={"preset": "htne"}) as streamer:
        streamer.learn(PAST[:5])
    with pytest.raises(SettingsError, match=f"changing {key} would have no effect: the htne"):
        engine(tmp_path, **{key: APPLIED[key]})


def test_a_new_state_is_warned_of_a_key_without_effect(caplog):
    engine(model={"heads": 2, "layers": 2}).close()
    assert [each.split(":")[0] for each in caplog.messages] == ["model.heads has no effect"]


def test_settings_under_which_a_run_failed_before_any_event_are_not_remembered(state, tmp_path):
    (tmp_path / "events.csv").write_text(THREE_EVENTS)
    before = remembered(state)
    options = "--state", state, "--set", "input.separator=;"
    command("run", tmp_path / "events.csv", *options, succeeds=False)
    assert remembered(state) == before


def test_an_export_on_the_cpu_leaves_the_remembered_device(state, tmp_path):
    Streamer(state, {"device": "auto"}).close()
    assert "changed" not in command("export", "--state", state, "--out", tmp_path / "out").output
    assert remembered(state).device == "auto"


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_a_state_from_a_gpu_is_refused_with_a_remedy_that_works(state):
    with open_state(state, {}, create=True) as opened:
        opened.header.settings["device"] = "cuda"
        opened.store.commit({}, {"header": msgspec.json.encode(opened.header)})
    with pytest.raises(SettingsError, match=r"no GPU.*device=auto"):
        Streamer(state)
    Streamer(state, {"device": "auto"}).close()
    assert remembered(state).device == "auto"


def test_a_meta_path_joins_the_derived_ones_at_once_and_is_walked(state):
    derived = status_of(state)["metapaths"]
    with engine(state, graph={"metapaths": [PATH]}) as streamer:
        assert streamer.status()["metapaths"] == [*derived, PATH]
    with engine(state) as streamer:
        streamer.learn(NEXT)
        events = deliver_table(NEXT, streamer.times, streamer.rulebook).events
        pool = streamer._learner.graph.read(events).instance_path
    assert len(derived) in pool
    assert np.any((pool > 0) & (pool < len(derived)))


def test_a_meta_path_may_be_taken_out_only_while_it_is_unused(state):
    engine(state, graph={"metapaths": [PATH, ["veiw", "~view"]]}).close()
    engine(state, graph={"metapaths": [PATH]}).close()
    with pytest.raises(SettingsError, match=r"cannot lose view > ~cart.*stored instances"):
        engine(state, graph={"metapaths": []})


def test_a_run_warns_of_names_that_never_appeared(tmp_path):
    (tmp_path / "events.csv").write_text(THREE_EVENTS)
    options = "--no-rehearsal", "--set", "relations.by.weight=2", "--set", "ttl.usr=1d"
    said = command("run", tmp_path / "events.csv", "--state", tmp_path / "state", *options).stderr
    assert "relations.by is unused" in said
    assert "ttl.usr is unused" in said
