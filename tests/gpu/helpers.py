import numpy as np
import pytest
import torch

from streamer.models.encoding import ENCODERS
from streamer.models.model import PRESETS
from tests.helpers import vectors_of

HAS_GPU = torch.cuda.is_available()
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="torch finds no CUDA device")

MODELS = {name: {"preset": name} for name in PRESETS} | {
    name: {"encoder": name} for name in ENCODERS
}
each_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def assert_close(found, expected, share):
    """The difference is at most this share of the whole, by length."""
    assert np.linalg.norm(found - expected) <= share * np.linalg.norm(expected)


def assert_same_nodes(found, expected, share):
    assert found.drop_columns("vector").equals(expected.drop_columns("vector"))
    assert_close(vectors_of(found), vectors_of(expected), share)
