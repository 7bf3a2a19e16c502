import torch
from torch.testing import assert_close

from streamer.models.encoders.activation import elu


def test_elu_and_its_gradient_are_torchs_own():
    sizes = torch.logspace(-9, 3, 200)
    values = torch.cat([-sizes, torch.zeros(1), sizes]).requires_grad_()
    found, expected = elu(values), torch.nn.functional.elu(values)
    assert_close(found, expected, rtol=1e-6, atol=2e-7)
    gradients = (torch.autograd.grad(3 * each.sum(), values) for each in (found, expected))
    assert_close(*gradients, rtol=1e-6, atol=1e-6)
