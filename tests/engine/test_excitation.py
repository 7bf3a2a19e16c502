import pytest

from tests.helpers import engine, shop

VIEW = {"src_type": "user", "src": "user-00001", "relation": "view", "dst_type": "item"}


def test_a_score_sees_an_event_as_soon_as_it_is_learned():
    with engine() as streamer:
        streamer.learn(shop(4000))
        asked = [VIEW | {"dst": "novelty"}, VIEW | {"dst": "other-novelty"}]
        before, steps = streamer.score(asked), streamer.status()["steps"]
        streamer.learn([asked[0] | {"timestamp": streamer.status()["clock"]}])
        after = streamer.score(asked)
        assert streamer.status()["steps"] == steps
        assert before[0] == pytest.approx(before[1])
        assert after[0] > after[1] + 1
