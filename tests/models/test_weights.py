import torch
from torch.testing import assert_close

from streamer.models.weights import EPSILON, LAYER_STEP, MEAN_MEMORY, SQUARE_MEMORY, Weights
from tests.models.helpers import CPU

RATE = 0.01


def new_weights(relations=2):
    shared = {"layer": torch.arange(6.0).view(2, 3), "bias": torch.ones(3)}
    weights = Weights(shared, {"gain": 2, "shift": 1}, CPU)
    weights.reserve(relations)
    return weights


def gradients(weights, count):
    generator = torch.Generator().manual_seed(0)
    sizes = torch.logspace(-6, 2, len(weights.values))
    return sizes * torch.randn(count, len(weights.values), generator=generator)


def test_steps_agree_with_the_adam_of_torch():
    weights = new_weights()
    parameter = weights.values.clone().requires_grad_()
    adam = torch.optim.Adam([parameter], RATE, (MEAN_MEMORY, SQUARE_MEMORY), EPSILON)
    for gradient in gradients(weights, 100):
        parameter.grad = gradient.clone()
        adam.step()
        weights.descend(gradient, RATE)
        assert_close(weights.values, parameter.detach())


def test_a_new_relation_starts_at_zero_and_leaves_the_other_weights_as_they_were():
    weights = new_weights()
    weights.descend(gradients(weights, 1)[0], RATE)
    before = weights.named(weights.values)
    weights.reserve(5)
    after = weights.named(weights.values)
    assert weights.relations == 5
    assert torch.equal(after["layer"], before["layer"])
    assert before["gain"][:2].all()
    assert torch.equal(after["gain"], torch.cat([before["gain"][:2], torch.zeros(4, 2)]))


def test_restored_weights_take_the_same_steps():
    weights, restored = new_weights(), new_weights(relations=0)
    first, second = gradients(weights, 2)
    weights.descend(first, RATE)
    restored.restore(weights.arrays())
    for each in weights, restored:
        each.descend(second, RATE)
    assert torch.equal(restored.values, weights.values)


def test_a_layer_moves_about_as_far_along_a_weak_direction_as_along_a_strong_one():
    weights = Weights({"layer": torch.zeros(3, 3)}, {}, CPU, layers=["layer"])
    weights.descend(torch.diag(torch.tensor([100.0, -20.0, 4.0])).flatten(), RATE)
    moved = -weights.named(weights.values)["layer"] / (RATE * LAYER_STEP)
    assert_close(moved, torch.diag(torch.tensor([1.0, -1.0, 1.0])), rtol=0.35, atol=0)


def test_a_copy_from_before_a_new_relation_still_has_its_parts():
    weights = new_weights(relations=2)
    copy = weights.values.clone()  # as a scrape of the metrics takes, on its own thread
    weights.reserve(5)
    assert weights.named(copy)["gain"].shape == (3, 2)
