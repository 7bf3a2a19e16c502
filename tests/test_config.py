import re
from pathlib import Path

import msgspec
import pytest

import streamer
from streamer import SettingsError
from streamer.config import (
    KEYS,
    MAX_HOPS,
    Settings,
    describe,
    flatten,
    gather,
    resolve,
    seconds,
)

DEFAULTS = msgspec.to_builtins(Settings())


def test_every_key_has_help_and_a_default_that_passes_its_own_check():
    assert flatten(DEFAULTS).keys() == KEYS.keys()
    assert resolve(DEFAULTS) == resolve({}) == Settings()
    assert all(describe(key).description for key in KEYS)


def test_nested_keys_dotted_keys_and_text_mean_the_same():
    nested = {
        "model": {"dim": 8, "row_rate": 0.5},
        "graph": {"history": 16, "metapaths": [["a", "~a"]]},
        "rehearsal": {"enabled": False},
    }
    as_text = {key: msgspec.json.encode(value).decode() for key, value in flatten(nested).items()}
    assert resolve(nested) == resolve(flatten(nested)) == resolve(as_text)
    assert resolve(as_text).graph.metapaths == (("a", "~a"),)


@pytest.mark.parametrize(
    ("key", "nearest"), [("dim", "model.dim"), ("model.dimm", "model.dim"), ("sede", "seed")]
)
def test_an_unknown_key_is_refused_with_the_nearest_one(key, nearest):
    with pytest.raises(SettingsError, match=f"no setting '{key}'; the nearest is '{nearest}'"):
        resolve({key: 1})


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("model.dim", 1),
        ("model.dim", "many"),
        ("model.dim", 8.5),
        ("model.dim", None),
        ("model.dim", {"nested": 1}),
        ("model.row_rate", 0),
        ("model.row_rate", "nan"),
        ("seed", -1),
        ("seed", 2**63),
        ("device", "tpu"),
        ("graph.history", 100),
        ("graph.metapaths", "view,~view"),
        ("graph.metapaths", ["view", "~view"]),
        ("graph.metapaths", [["view"]]),
        ("graph.metapaths", [["view"] * (MAX_HOPS + 1)]),
        ("time.format", "%d/%m"),
        ("time.format", "%Y %Z"),
        ("time.format", "%Y %Q"),
        ("time.format", "%Y %Y"),
        ("registry.url", "file:///schemas"),
        ("mapping.timestamp", "items[].at"),
        ("mapping.edges", [{"src": "a"}]),
        ("mapping.edges", [{"src": "a..b", "dst": "c"}]),
        ("mapping.edges", [{"src": [], "dst": "c"}]),
        ("mapping.edges", [{"src": "a[]", "dst": "b[]"}]),
        ("mapping.edges", [{"src": "a", "dst": "b", "relation": " "}]),
        ("mapping.edges", [{"src": "a", "dst": "b", "where": {"c": []}}]),
        ("relations", {"buy": {"weight": 0}}),
        ("commit.every", 10),
        ("commit.every", "-1s"),
        ("commit.every", "10s\n"),
    ],
)
def test_a_wrong_value_is_refused_with_its_key_and_help(key, value):
    with pytest.raises(SettingsError) as error:
        resolve({key: value})
    assert str(error.value).startswith(f"{key} = ")
    assert describe(key).description in str(error.value)


@pytest.mark.parametrize(
    ("given", "nearest"),
    [
        ({"mapping.edges": [{"src": "a", "dest": "b"}]}, "mapping.edges[0].dst"),
        ({"relations": {"buy": {"facts": True}}}, "relations.buy.fact"),
        ({"relations.buy.wait": 2}, "relations.buy.weight"),
        ({"mapping": {"edge": []}}, "mapping.edges"),
    ],
)
def test_an_unknown_key_within_a_table_is_refused_with_the_nearest_one(given, nearest):
    with pytest.raises(SettingsError) as error:
        resolve(given)
    assert str(error.value).endswith(f"the nearest is '{nearest}'")


def test_new_rules_replace_the_whole_mapping_and_one_relation_can_be_set_alone():
    rule = {"src": ["a", "b"], "dst": "c[]", "relation": {"field": "d"}, "where": {"e": [1]}}
    made = resolve({"mapping": {"event_id": "id", "edges": [rule]}, "relations.in.fact": "true"})
    remembered = msgspec.json.decode(msgspec.json.encode(made))
    assert resolve({}, remembered) == made
    later = resolve({"mapping.edges": [rule], "relations.buy.weight": "2"}, remembered)
    assert (later.mapping.event_id, later.facts, later.relations["buy"].weight) == ((), {"in"}, 2)


def test_a_registry_address_with_a_password_is_refused_and_not_shown():
    with pytest.raises(SettingsError, match="CREDENTIALS") as error:
        resolve({"registry.url": "https://key:hunter2@127.0.0.1"})
    assert "hunter2" not in str(error.value)


def test_a_wrong_choice_lists_the_right_ones():
    with pytest.raises(SettingsError, match="choose one of auto, cpu, cuda"):
        resolve({"device": "tpu"})


def test_later_layers_win_and_other_variables_are_left_alone(tmp_path):
    file = tmp_path / "settings.toml"
    file.write_text("\ufeffseed = 1\nthreads = 1\n[model]\ndim = 10\n", encoding="utf-8")
    variables = {"STREAMER_SEED": "2", "STREAMER_MODEL_DIM": "20", "STREAMER_DATA": "sets"}
    given = gather(file, variables, ["model.dim=25", "model.dim = 30"])
    assert given == {"threads": 1, "seed": "2", "model.dim": "30"}


def test_a_later_table_replaces_the_entries_given_before_it():
    given = gather(None, {}, ["relations.buy.weight=2", "relations={}", "relations.view.weight=3"])
    assert list(resolve(given).relations) == ["view"]


@pytest.mark.parametrize(
    ("variable", "advice"),
    [
        ("STREAMER_MODEL_DIMM", "STREAMER_MODEL_DIM"),
        ("STREAMER_model_dim", "STREAMER_MODEL_DIM"),
        ("STREAMER_THREAD", "STREAMER_THREADS"),
        ("STREAMER_KAFKA_PASWORD", "STREAMER_KAFKA_PASSWORD"),
        ("STREAMER_QUERY_TOKN", "STREAMER_QUERY_TOKEN"),
        ("STREAMER_TTL_USER", "JSON in STREAMER_TTL,"),
    ],
)
def test_a_misspelt_variable_is_refused_and_its_value_is_not_shown(variable, advice):
    with pytest.raises(SettingsError, match=f"{variable} is no setting.*{advice}") as error:
        gather(None, {variable: "hunter2"}, [])
    assert "hunter2" not in str(error.value)


def test_an_unknown_variable_is_named_unless_kubernetes_made_it(caplog):
    injected = {
        f"STREAMER_{service}{name}": value
        for service in ("", "KAFKA_", "REGISTRY_")
        for name, value in {
            "PORT": "tcp://127.0.0.1:9100",
            "PORT_9100_TCP": "tcp://127.0.0.1:9100",
            "PORT_9100_TCP_ADDR": "127.0.0.1",
            "SERVICE_HOST": "127.0.0.1",
            "SERVICE_PORT_METRICS": "9100",
        }.items()
    }
    assert gather(None, injected, []) == {}
    assert not caplog.records
    assert gather(None, {"STREAMER_PORT": "9100"}, []) == {}
    assert "STREAMER_PORT is no setting" in caplog.text


def test_every_variable_that_the_package_names_is_known(caplog):
    sources = [path.read_text() for path in Path(streamer.__file__).parent.rglob("*.py")]
    variables = set(re.findall(r"STREAMER_[A-Z_]+", "".join(sources)))
    assert "STREAMER_KAFKA_PASSWORD" in variables
    gather(None, dict.fromkeys(variables, ""), [])
    assert not caplog.records


@pytest.mark.parametrize("contents", [None, b"seed = ", b"\xff"])
def test_a_file_that_cannot_be_read_is_named(tmp_path, contents):
    if contents:
        (tmp_path / "settings.toml").write_bytes(contents)
    with pytest.raises(SettingsError, match=r"settings\.toml"):
        gather(tmp_path / "settings.toml", {}, [])


def test_an_assignment_needs_an_equals_sign():
    with pytest.raises(SettingsError, match="KEY=VALUE"):
        gather(None, {}, ["seed"])


def test_durations_become_seconds():
    durations = ["250ms", "10s", "1.5m", "2h", "1d"]
    assert [seconds(each) for each in durations] == [0.25, 10, 90, 7200, 86400]
