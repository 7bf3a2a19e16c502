import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from streamer.examples import BLANK
from streamer.models.model import choose_device
from tests.helpers import engine, shop, vectors_of
from tests.models.helpers import new_model, random_examples, state_of, train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA device")
GPU = torch.device("cuda")


def test_auto_takes_the_gpu_and_cpu_does_not():
    assert [choose_device(name).type for name in ("auto", "cuda", "cpu")] == ["cuda", "cuda", "cpu"]


def test_steps_on_the_gpu_agree_with_the_cpu():
    on_cpu, on_gpu = train(new_model(), range(5)), train(new_model(GPU), range(5))
    for name, table in on_gpu.tables.items():
        assert_allclose(state_of(on_gpu)[name], state_of(on_cpu)[name], atol=1e-3, err_msg=name)
        assert not table.values[BLANK].any()
    examples = random_examples(9)
    assert_allclose(on_gpu.score(examples), on_cpu.score(examples), atol=1e-2)


def test_a_step_that_is_not_finite_changes_nothing_on_the_gpu():
    model, examples = train(new_model(GPU), range(3)), random_examples(9)
    examples.candidate_features[3] = np.nan
    before = state_of(model)
    model.learn(examples)
    np.testing.assert_equal(state_of(model), before)


@pytest.mark.parametrize(("first", "second"), [("cpu", "cuda"), ("cuda", "cpu")])
@pytest.mark.parametrize("encoder", ["mean", "evolution", "ie-hgcn", "hetsann"])
def test_a_state_moves_between_devices(tmp_path, first, second, encoder):
    events = shop(3000)
    asked = events[-50:].drop_columns("timestamp")
    with engine(tmp_path, device=first, model={"encoder": encoder}) as streamer:
        streamer.learn(events[:2000])
        embeddings, scores = streamer.embeddings(), streamer.score(asked)
    with engine(tmp_path, device=second) as streamer:
        assert streamer.embeddings().equals(embeddings)
        assert_allclose(streamer.score(asked), scores, atol=1e-3)
        streamer.learn(events[2000:])
        streamer.rehearse()
        assert streamer.status()["skipped_steps"] == 0
        assert np.isfinite(vectors_of(streamer.embeddings())).all()
