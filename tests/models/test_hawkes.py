import pytest
import torch
from torch.testing import assert_close

from streamer.examples import BLANK
from streamer.models import hawkes
from streamer.models.rows import CpuRowTable, RowTable
from tests.models.helpers import CPU, DIM, RELATIONS, filled, random_examples, tensors


def decayed_mean(entries, power, vectors):
    """Σ w·v over (slot, age, weight), with w ∝ weight / (1 + age)^power."""
    entries = [each for each in entries if each[0] != BLANK]
    masses = [weight * (1 + age) ** -power for _, age, weight in entries]
    total = sum(mass * vectors[slot] for mass, (slot, *_) in zip(masses, entries, strict=True))
    return torch.zeros(DIM) + total / (sum(masses) + hawkes.LEAST_MASS)


def literal_intensity(weights, example, own, vectors):
    """log λ and ⟨q, v⟩ of one event's candidates."""
    mine = {name: table[example.relation] for name, table in weights.items()}
    kind, omega, theta = (mine[name].softmax(0) for name in ("kind", "path", "hop"))
    powers = torch.sigmoid(mine["decay"] - 1)
    history = zip(example.history, example.history_age, kind[example.history_kind], strict=True)
    hops = [
        (slot, example.instance_age[instance, hop], omega[path] * theta[hop])
        for instance, path in enumerate(example.instance_path)
        for hop, slot in enumerate(example.instances[instance])
    ]
    a, b, c = 1 + mine["part_gain"]
    own_part, history_part = a * own, b * decayed_mean(history, powers[0], vectors)
    query = own_part + history_part + c * decayed_mean(hops, powers[1], vectors)
    rows = []
    for slot, features in zip(example.candidates, example.candidate_features, strict=True):
        products = torch.stack([part @ vectors[slot] for part in (own_part, history_part, query)])
        inputs = (
            features.log1p() @ weights["from_candidate"]
            + example.source_features.log1p() @ weights["from_source"]
            + products.detach() @ weights["from_vectors"]
        )
        hidden = (hawkes.INPUT_SCALE * inputs + mine["hidden_bias"]).relu()
        rows.append(torch.stack([hidden @ weights["output"] + mine["output_bias"][0], products[2]]))
    return torch.stack(rows)


@pytest.fixture
def inputs():
    """Weights with no entry at its first value, examples, and the sources' vectors."""
    generator = torch.Generator().manual_seed(0)
    weights = hawkes.first_weights(0, CPU)
    weights.reserve(RELATIONS)
    values = weights.values + 0.3 * torch.randn(len(weights.values), generator=generator)
    examples = tensors(random_examples(0))
    own = torch.randn(len(examples.source), DIM, generator=generator).requires_grad_()
    return values.requires_grad_(), weights.named(values), examples, own


@pytest.mark.parametrize("form", [RowTable, CpuRowTable])
def test_the_intensity_and_its_gradients_agree_with_the_literal_formula(form, inputs):
    (values, weights, examples, own), targets = inputs, filled(form)
    scores = hawkes.intensity(weights, examples, own, targets)
    found = torch.stack([scores.log_intensity, scores.vector_term], 2)
    one_by_one = map(examples._make, zip(*examples, strict=True))
    expected = torch.stack(
        [
            literal_intensity(weights, example, vector, targets.values)
            for example, vector in zip(one_by_one, own, strict=True)
        ]
    )
    assert_close(found, expected, rtol=1e-4, atol=1e-4)
    upstream = torch.randn(found.shape, generator=torch.Generator().manual_seed(1))
    gradients = [
        torch.autograd.grad(each, [values, own], upstream, retain_graph=True)
        for each in (found, expected)
    ]
    assert_close(*gradients, rtol=1e-3, atol=1e-3)


def test_the_loss_of_the_network_does_not_train_the_vectors(inputs):
    _, weights, examples, own = inputs
    logistic, softmax = hawkes.losses(hawkes.intensity(weights, examples, own, filled(CpuRowTable)))
    assert torch.autograd.grad(logistic.sum(), own, allow_unused=True, retain_graph=True) == (None,)
    assert torch.autograd.grad(softmax.sum(), own)[0].any()


def test_the_losses_are_negative_log_likelihoods_of_candidate_zero():
    generator = torch.Generator().manual_seed(0)
    logits, terms = torch.randn(2, 5, 4, generator=generator)
    logistic, softmax = hawkes.losses(hawkes.Intensity(logits, terms, None))
    chances = torch.sigmoid(logits)
    assert_close(logistic, -(chances[:, 0] * (1 - chances[:, 1:]).prod(1)).log())
    assert_close(softmax, -(terms[:, 0].exp() / terms.exp().sum(1)).log())
