import inspect
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, special

from digitus.digits import network, optimizers
from digitus.digits.architecture import build
from digitus.digits.augmentation import distort
from digitus.digits.convolution import Convolution, MaxPool, Pad, Standardise, as_columns
from digitus.digits.network import LOSSES, Dense, ReLU, Sigmoid, one_hot
from digitus.digits.optimizers import OPTIMIZERS
from digitus.digits.packing import LAYERS
from digitus.digits.settings import RECIPES, choose
from digitus.digits.threads import sharing

seeds = st.integers(0, 1000)


def slope(function, array, direction, step=1e-6):
    """The derivative of function() as `array` moves along `direction`, by central differences."""
    original = array.copy()
    array[:] = original + step * direction
    above = function()
    array[:] = original - step * direction
    below = function()
    array[:] = original
    return (above - below) / (2 * step)


@pytest.mark.parametrize("kind", LAYERS.values())
@given(seeds, st.tuples(st.integers(4, 9), st.integers(1, 3), st.integers(4, 9), st.integers(1, 3)), st.data())
def test_every_layers_gradients_match_finite_differences(kind, seed, shape, data):
    random = np.random.default_rng(seed)
    size, stride = data.draw(st.integers(1, 4)), data.draw(st.integers(1, 3))
    layer = {
        Dense: Dense(random.normal(size=(3, np.prod(shape[:3]))), random.normal(size=3)),
        Convolution: Convolution(random.normal(size=(3, size * size * shape[1])), random.normal(size=3), size, stride),
        MaxPool: MaxPool(2 * (size % 2)),
        Standardise: Standardise(0.3, 0.7),
        Pad: Pad(size - 1, stride),
        ReLU: ReLU(),
        Sigmoid: Sigmoid(),
    }[kind]
    a = random.normal(size=shape)
    z, memo = layer.forward(a)
    delta = random.normal(size=z.shape)
    gradients = [layer.backward(memo, delta), *layer.gradients(memo, delta)]
    for array, gradient in zip([a, *layer.parameters], gradients, strict=True):
        direction = random.normal(size=array.shape)
        expected = slope(lambda: np.sum(layer.forward(a)[0] * delta), array, direction)
        assert np.sum(gradient * direction) == pytest.approx(expected, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("shape", [(28, 28), (13, 20), (8, 8), (1, 7)])
def test_a_whole_networks_gradients_match_finite_differences(recipe, shape):
    random = np.random.default_rng(0)
    pictures = random.random((3, *shape))
    net = build(pictures, 4, choose(recipe, hidden=(6, 5)), random)
    for layer in net.weighted:
        layer.weights, layer.biases = layer.weights.astype(float), random.normal(0, 0.1, len(layer.biases))
    batch = as_columns(pictures), one_hot(np.array([0, 3, 1]), 4, float), 0.2
    for array, gradient in zip(net.parameters, net.backpropagate(*batch)[1], strict=True):
        direction = random.normal(size=array.shape)
        expected = slope(lambda: net.backpropagate(*batch)[0], array, direction, 1e-7)
        assert np.sum(gradient * direction) == pytest.approx(expected, rel=1e-4, abs=1e-6)


def test_a_batch_shared_between_threads_gives_the_same_cost_and_gradients():
    random = np.random.default_rng(0)
    pictures, y = random.random((131, 9, 9), np.float32), one_hot(np.arange(131) % 4, 4, np.float32)
    net = build(pictures, 4, choose(), random)
    cost, gradients = net.backpropagate(as_columns(pictures), y, 0.1)
    with sharing(net) as backpropagate:
        shared_cost, shared = backpropagate(pictures, y, 0.1)
    assert shared_cost == pytest.approx(cost, rel=1e-5)
    for ours, whole in zip(shared, gradients, strict=True):
        np.testing.assert_allclose(ours, whole, atol=1e-5)


def test_convolution_matches_scipy():
    random = np.random.default_rng(0)
    a, filters = random.normal(size=(9, 2, 8, 1)), random.normal(size=(4, 3, 3, 2))
    z, _ = Convolution(filters.reshape(4, -1), np.arange(4.0), 3, stride=2).forward(a)
    for index, kernel in enumerate(filters):
        expected = signal.correlate(a[..., 0].transpose(0, 2, 1), kernel, "valid")[::2, ::2, 0] + index
        np.testing.assert_allclose(z[:, index, :, 0], expected)


def test_pooling_sends_a_tied_gradient_back_once():
    pool = MaxPool(0)
    z, memo = pool.forward(np.ones((2, 1, 1, 1)))
    assert pool.backward(memo, np.ones_like(z)).sum() == 1


@given(seeds, st.sampled_from([1, 1e3, 1e30]))
def test_losses_match_scipy_at_any_scale(seed, scale):
    z, y = np.random.default_rng(seed).normal(size=(5, 4)) * scale, np.eye(5)[:, :4]
    sigmoid = -(y * special.log_expit(z) + (1 - y) * special.log_expit(-z)).sum(), special.expit(z)
    softmax = -(y * special.log_softmax(z, 0)).sum(), special.softmax(z, 0)
    with np.errstate(over="raise", divide="raise", invalid="raise"):
        for name, (loss, h) in {"sigmoid": sigmoid, "softmax": softmax}.items():
            assert LOSSES[name](z, y)[0] == pytest.approx(loss)
            np.testing.assert_allclose(LOSSES[name](z, y)[1], h, atol=1e-12)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizers_match_their_textbook_forms(name):
    gradients = np.random.default_rng(0).normal(size=(300, 4))
    ours, expected, velocity, mean, square = (np.zeros(4) for _ in range(5))
    optimizer = OPTIMIZERS[name]([ours], len(gradients))
    for t, g in enumerate(gradients, 1):
        optimizer.step([g.copy()], 0.1)
        velocity, mean, square = 0.9 * velocity + g, 0.8 * mean + 0.2 * g, 0.95 * square + 0.05 * g**2
        adam = mean / (1 - 0.8**t) / (np.sqrt(square / (1 - 0.95**t)) + 1e-8)
        expected -= 0.1 * {"descent": g, "sgd": velocity, "adam": adam}[name]
    np.testing.assert_allclose(ours, expected)


def test_distortion_never_mixes_pictures_and_is_nothing_at_strength_zero():
    random = np.random.default_rng(0)
    flat = np.arange(3000, dtype=np.float32)[:, None, None] % 2 * np.ones((12, 9), np.float32)
    np.testing.assert_allclose(distort(flat, 3, random), flat, atol=1e-3)
    noise = random.random((5, 12, 9), np.float32)
    np.testing.assert_allclose(distort(noise, 0, random), noise, atol=1e-3)
    assert np.abs(distort(noise, 1, random) - noise).mean() > 0.05


def test_the_derivation_quotes_the_code_as_it_is():
    page = (Path(__file__).parents[2] / "docs" / "backpropagation.md").read_text("utf-8").partition("## Check")[0]
    source = " ".join((inspect.getsource(network) + inspect.getsource(optimizers)).split())
    quotes = [" ".join(block.split()) for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL)]
    assert quotes and [quote for quote in quotes if quote not in source] == []
