import inspect
import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from digitus.digits import ctc
from digitus.digits.convolution import Convolution, Pad
from digitus.digits.ctc import BLANK, align, best_path
from digitus.digits.network import Network, Sigmoid, log_softmax

seeds = st.integers(0, 1000)


def padded(texts):
    longest = max(map(len, texts))
    return np.array([[*text, *[BLANK] * (longest - len(text))] for text in texts], int).T


def spelled(path):
    return [unit for unit, _ in itertools.groupby(path) if unit != BLANK]


@settings(max_examples=25)
@given(seeds, st.lists(st.lists(st.sampled_from([3, 7]), max_size=3), min_size=1, max_size=3))
def test_a_strings_chance_is_the_sum_over_every_path_that_spells_it(seed, texts):
    log_h = log_softmax(np.random.default_rng(seed).normal(0, 2, (11, 5, len(texts))))
    paths = list(itertools.product([3, 7, BLANK], repeat=5))
    expected = [
        sum(np.exp(log_h[path, range(5), line].sum()) for path in paths if spelled(path) == text)
        for line, text in enumerate(texts)
    ]
    np.testing.assert_allclose(np.exp(align(log_h, padded(texts))[0]), expected, rtol=1e-9)


@settings(max_examples=25)
@given(seeds, st.lists(st.lists(st.integers(0, 2), max_size=4), min_size=1, max_size=3))
def test_the_gradient_through_a_line_network_matches_finite_differences(seed, texts):
    random = np.random.default_rng(seed)
    first = Convolution(random.normal(size=(4, 3 * 3)), random.normal(size=4), 3, 2)
    across_all_rows = Convolution(random.normal(size=(11, 2 * 3 * 4)), random.normal(size=11), 3)
    network = Network([Pad(1, 1), first, Sigmoid(), Pad(0, 1), across_all_rows], "softmax")
    strips, strings = random.normal(size=(4, 1, 18, len(texts))), padded(texts)
    z, memos = network.forward(strips)
    log_h = log_softmax(z[0])
    gradients = network.backward(memos, (np.exp(log_h) - align(log_h, strings)[1])[None])
    for parameter, gradient in zip(network.parameters, gradients, strict=True):
        step, costs = 1e-6 * random.normal(size=parameter.shape), []
        for change in (step, -2 * step, step):
            parameter += change
            costs.append(-align(log_softmax(network.apply(strips)[0]), strings)[0].sum())
        assert np.sum(gradient * step) == pytest.approx((costs[0] - costs[1]) / 2, rel=1e-4, abs=1e-11)


def test_a_long_line_does_not_underflow():
    log_h = np.full((11, 2000, 1), -np.log(11))
    log_chance, y = align(log_h, padded([[5]]))
    assert log_chance[0] == pytest.approx(np.log(2000 * 2001 / 2) - 2000 * np.log(11))  # choose where the run lies
    np.testing.assert_allclose(y.sum(axis=0), 1)


def test_the_best_path_merges_repeats_unless_a_blank_parts_them():
    path = [BLANK, 4, 4, 0, BLANK, 0, 0, BLANK]
    z = (np.arange(11)[:, None] == path) * np.array([5, 5, 9, 5, 5, 9, 5, 5.0])
    assert best_path(log_softmax(z)).tolist() == [2, 3, 5]


def test_the_derivation_quotes_the_code_as_it_is_and_its_check_passes(capsys):
    page = (Path(__file__).parents[2] / "docs" / "ctc.md").read_text("utf-8")
    *quotes, check = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    source = " ".join(inspect.getsource(ctc).split())
    assert quotes and [quote for quote in quotes if " ".join(quote.split()) not in source] == []
    exec(check, {})
    assert capsys.readouterr().out == "True\n"
