import subprocess
import sys

import pytest

from streamer.errors import InputError
from streamer.sources.kafka.address import is_kafka, parse_topics


def test_addresses_of_one_cluster_are_joined():
    topics = parse_topics(["kafka://a:1,[::1]:2/views,buys", "KAFKA://A:1/buys,likes/"])
    assert topics == (("a:1", "[::1]:2"), ("buys", "likes", "views"))
    assert parse_topics([str(topics)]) == topics


def test_a_file_is_not_an_address():
    assert is_kafka("kafka://a:1/t")
    assert not is_kafka("kafka.csv")


def test_two_clusters_are_refused():
    with pytest.raises(InputError, match="one cluster"):
        parse_topics(["kafka://a:1/t", "kafka://b:1/t"])


@pytest.mark.parametrize("rest", ["", "a/t", "a:0/t", "a:70000/t", "a:1", "a:1/t,", "a:1/t/u"])
def test_a_malformed_address_is_shown_the_form(rest):
    with pytest.raises(InputError, match="kafka://HOST:PORT/TOPIC"):
        parse_topics([f"kafka://{rest}"])


@pytest.mark.parametrize(
    "rest", ["me:hunter2@a:1/t", "me:hunter2/x@a:1/t", "a:1/t?password=hunter2", "me:hunter2/t"]
)
def test_credentials_are_refused_without_being_repeated(rest):
    with pytest.raises(InputError) as caught:
        parse_topics([f"kafka://{rest}"])
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("module", "heavy"),
    [("address", {"kafka", "numpy"}), ("source", {"kafka"}), ("child", {"numba", "torch"})],
)
def test_each_side_imports_only_what_it_needs(module, heavy):
    code = f"import sys, streamer.sources.kafka.{module}; print(*sys.modules)"
    assert heavy.isdisjoint(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )
