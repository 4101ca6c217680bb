import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from digitus.keypoints.training.muon import Muon, orthogonalise


@given(st.integers(0, 10**6), st.integers(2, 12), st.floats(-5, 5))
def test_a_step_keeps_the_gradients_directions_and_evens_their_sizes(seed, rows, decades):
    torch.manual_seed(seed)
    gradients = [10**decades * torch.randn(shape) for shape in ((rows, 40), (40, rows), (rows, 30))]
    for gradient, step in zip(gradients, orthogonalise(gradients), strict=True):
        left, _, right = torch.linalg.svd(gradient, full_matrices=False)
        inner = left.T @ step @ right.T / (0.2 * max(step.shape) ** 0.5)
        assert ((inner.diag() > 0.65) & (inner.diag() < 1.25)).all()
        torch.testing.assert_close(inner, inner.diag().diag(), atol=0.01, rtol=0)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_convolution_is_fitted_in_either_memory_layout(layout):
    torch.manual_seed(0)
    weight, goal = torch.zeros(6, 4, 3, 3).to(memory_format=layout).requires_grad_(), 0.2 * torch.randn(6, 4, 3, 3)
    optimizer = Muon([{"params": [weight], "hidden": True, "lr": 0.02}], momentum=0.5)
    for _ in range(100):
        (weight - goal).square().sum().backward()
        optimizer.step()
    torch.testing.assert_close(weight.detach(), goal, atol=0.02, rtol=0)
