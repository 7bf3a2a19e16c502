import pytest
import torch
from torch.testing import assert_close

from streamer.examples import BLANK
from streamer.models.mean import CENTRE_MEMORY, OWN_SHARE, MeanEncoder
from streamer.models.rows import CpuRowTable, RowTable
from tests.models.helpers import CPU, DIM, filled, random_neighbourhoods, tensors


@pytest.mark.parametrize("form", [RowTable, CpuRowTable])
def test_a_refresh_agrees_with_the_literal_formula_and_touches_no_other_row(form):
    published, encoder = filled(form), MeanEncoder(DIM, CPU)
    encoder.centre += 0.5
    sample = tensors(random_neighbourhoods(0))
    own = torch.randn(len(sample.centre), DIM, generator=torch.Generator().manual_seed(0))
    before, expected = published.values.clone(), published.values.clone()
    encoder.refresh(sample, own.clone(), published)
    for node, neighbours, degrees, vector in zip(*sample, own, strict=True):
        weights = degrees[neighbours != BLANK] ** -0.25
        around = (weights / weights.sum()) @ before[neighbours[neighbours != BLANK]]
        centred = vector - encoder.centre
        expected[node] = OWN_SHARE * centred / centred.norm() + (1 - OWN_SHARE) * around
    assert_close(published.values, expected)
    assert set(published.changed.nonzero().flatten().tolist()) == set(sample.centre.tolist())


def test_the_centre_settles_on_the_mean_of_the_nodes_own_vectors():
    published, encoder = filled(CpuRowTable), MeanEncoder(DIM, CPU)
    sample = tensors(random_neighbourhoods(0, count=30))
    own = 2 + torch.randn(30, DIM, generator=torch.Generator().manual_seed(0))
    for _ in range(6 * CENTRE_MEMORY // len(own)):
        encoder.refresh(sample, own, published)
    assert_close(encoder.centre, own.mean(0), rtol=0.01, atol=0)


def test_a_node_exactly_at_the_centre_gets_a_finite_vector():
    published, sample = filled(CpuRowTable), tensors(random_neighbourhoods(0))
    MeanEncoder(DIM, CPU).refresh(sample, torch.zeros(len(sample.centre), DIM), published)
    assert published.values.isfinite().all()
