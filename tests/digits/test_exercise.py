import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import loadmat, savemat

from digitus import InputError, digits


def student(thetas, X, y, l2, slip=None):
    """The exercise as it is taught, a sample at a time, with a slip if one is named."""
    cost, gradients = 0, [np.zeros_like(theta) for theta in thetas]
    for x, label in zip(X, y, strict=True):
        inputs, a = [], x
        for theta in thetas:
            inputs.append(np.r_[1, a])
            a = 1 / (1 + np.exp(-theta @ inputs[-1]))
        target = np.eye(len(a))[label - 1]
        cost -= target @ np.log(a) + (1 - target) @ np.log(1 - a)
        delta = a - target
        for theta, gradient, a in reversed(list(zip(thetas, gradients, inputs, strict=True))):
            gradient += np.outer(delta, a)
            delta = (theta.T @ delta * (1 if slip == "no sigmoid gradient" else a * (1 - a)))[1:]
    for theta, gradient in zip(thetas, gradients, strict=True):
        cost += l2 / 2 * np.sum(theta[:, 1:] ** 2)
        first = 0 if slip == "bias regularised" else 1
        gradient[:, first:] += l2 * theta[:, first:]
        gradient /= 1 if slip == "no mean" else len(X)
    return cost / len(X) + (slip == "cost"), gradients


@given(st.lists(st.integers(1, 6), min_size=2, max_size=5), st.floats(0, 5), st.integers(0, 100))
def test_cost_and_gradients_match_a_loop_over_samples(sizes, l2, seed):
    random = np.random.default_rng(seed)
    thetas = [random.normal(size=(units, 1 + sizes[index])) for index, units in enumerate(sizes[1:])]
    X, y = random.normal(size=(7, sizes[0])), random.integers(1, sizes[-1] + 1, 7)
    cost, gradients = digits.cost_and_gradients(thetas, X, y[:, None], l2)
    expected_cost, expected = student(thetas, X, y, l2)
    assert cost == pytest.approx(expected_cost, rel=1e-10)
    for ours, theirs in zip(gradients, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-12)


@pytest.mark.parametrize(
    ("slip", "wrong", "advice"),
    [
        (None, [], "are right"),
        ("no sigmoid gradient", ["Theta1"], "Theta1 is wrong"),
        ("bias regularised", ["Theta1", "Theta2"], "only with regularisation: its gradient is off in the bias column"),
        ("no mean", ["Theta1", "Theta2"], "divided by m"),
        ("cost", ["cost"], "should be"),
    ],
)
def test_the_check_names_the_layer_that_is_wrong(slip, wrong, advice):
    check = digits.check_gradients(lambda *arguments: student(*arguments, slip))
    assert (list(check.faults), bool(check)) == (wrong, not wrong)
    assert advice in str(check)


@pytest.mark.parametrize("order", "CF")
def test_the_check_takes_unrolled_gradients(order):
    def unrolled(*arguments):
        cost, gradients = student(*arguments)
        return cost, np.concatenate([gradient.ravel(order) for gradient in gradients])

    assert digits.check_gradients(unrolled, sizes=(3, 4, 5, 2))


def test_misuse_is_explained():
    thetas = [np.ones((2, 4)), np.ones((3, 3))]
    with pytest.raises(InputError, match="without a column of ones"):
        digits.cost_and_gradients(thetas, np.ones((2, 4)), [1, 2])
    with pytest.raises(InputError, match="add 1"):
        digits.cost_and_gradients(thetas, np.ones((2, 3)), [0, 2])
    with pytest.raises(InputError, match="must return"):
        digits.check_gradients(lambda *_: 1.0)


@pytest.mark.parametrize(("l2", "cost"), [(0, 0.2876291652), (1, 0.3837698591), (3, 0.5760512470)])
def test_the_exercises_weights_give_its_published_costs(command, exercise, l2, cost):
    data, weights = exercise
    result = json.loads(command("digits", "evaluate", data, "--model", weights, "--l2", l2, "--json")[1])
    assert (result["accuracy"], result["cost"], result["samples"]) == (0.9752, pytest.approx(cost, abs=1e-10), 5000)
    given = loadmat(data) | loadmat(weights)
    ours, _ = digits.cost_and_gradients([given["Theta1"], given["Theta2"]], given["X"], given["y"], l2)
    assert ours == pytest.approx(cost, abs=1e-10)


@pytest.mark.parametrize(("lr", "epochs", "accuracy", "cost"), [(2, 300, 0.94, 0.485), (2, 200, 0.93, 0.572)])
def test_the_classic_recipe_gives_the_published_results(exercise, lr, epochs, accuracy, cost):
    scores = [digits.train(exercise[0], recipe="classic", lr=lr, epochs=epochs, seed=seed).score for seed in range(3)]
    assert np.mean([score.accuracy for score in scores]) == pytest.approx(accuracy, abs=0.015)
    assert np.mean([score.cost for score in scores]) == pytest.approx(cost, abs=0.03)


def test_models_work_across_forms(exercise, real_data):
    assert digits.evaluate(exercise[0]).accuracy > 0.99
    assert digits.evaluate(real_data / "digits", exercise[1]).accuracy > 0.92


def test_saved_thetas_are_in_the_exercises_layout(classic, drawn, npz, tmp_path):
    digits.save(classic, tmp_path / "w.mat")
    saved, (pictures, labels) = loadmat(tmp_path / "w.mat"), drawn
    X = np.array([picture.ravel("F") for picture in pictures[200:]]) / 255
    cost, _ = student([saved["Theta1"], saved["Theta2"]], X, np.where(labels == 0, 10, labels)[200:], 2)
    for model in (classic, tmp_path / "w.mat"):
        assert digits.evaluate(npz, model, l2=2).cost == pytest.approx(cost, rel=1e-5)


@pytest.mark.parametrize(
    ("order", "transposed", "advice"),
    [
        (range(10), False, None),
        (np.roll(range(10), 1), False, "another order (the unit for 1 means 0, 2 means 1"),
        ([1, 0, *range(2, 10)], False, "another order (the unit for 2 means 1, 1 means 2)"),
        (range(10), True, "transposed pictures"),
    ],
)
def test_good_weights_in_another_order_are_pointed_out(classic, npz, command, tmp_path, order, transposed, advice):
    digits.save(classic, path := tmp_path / "w.mat")
    saved = loadmat(path)
    if transposed:
        saved["Theta1"][:, 1:] = saved["Theta1"][:, 1:].reshape(-1, 28, 28).mT.reshape(-1, 784)
    savemat(path, {"Theta1": saved["Theta1"], "Theta2": saved["Theta2"][order]})
    output = command("digits", "evaluate", npz, "--model", path)[1]
    assert advice in output if advice else "would score" not in output


def test_poor_weights_get_no_excuse(npz):
    assert digits.evaluate(npz, digits.train(npz, recipe="classic", lr=0.01, epochs=2).model).hint is None
