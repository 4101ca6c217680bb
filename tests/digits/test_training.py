import csv
import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from digitus import InputError, digits
from digitus.digits.exercise import as_thetas
from digitus.digits.training import hold_out


@pytest.mark.parametrize("options", ["", "--optimizer sgd", "--recipe quick", "--channels 0 --hidden 80,40"])
def test_a_trained_model_reads_unseen_digits(command, npz, tmp_path, options):
    model = tmp_path / "model"
    status, output, error = command("digits", "train", npz, "--out", model, "--epochs", 20, *options.split())
    assert status == 0 and "on 20 held-out samples" in output and "Epoch 20 of 20: cost" in error
    result = json.loads(command("digits", "evaluate", npz, "--model", model, "--json")[1])
    assert result["accuracy"] > 0.9 and result["samples"] == 100


def test_a_classic_iteration_is_one_step_down_the_exercises_gradient(npz, drawn):
    start, after = (digits.train(npz, recipe="classic", epochs=1, lr=lr, l2=5) for lr in (1e-30, 0.5))
    thetas = as_thetas(start.model.network.parameters)
    assert [theta.shape for theta in thetas] == [(25, 785), (10, 26)]
    assert all(0.11 < np.abs(theta).max() <= 0.12 for theta in thetas)
    cost, gradients = digits.cost_and_gradients(thetas, drawn[0][:200].reshape(200, -1) / 255, drawn[1][:200] + 1, 5)
    assert after.costs == [pytest.approx(cost)]
    for theta, gradient, stepped in zip(thetas, gradients, as_thetas(after.model.network.parameters), strict=True):
        np.testing.assert_allclose(stepped, theta - 0.5 * gradient, atol=1e-6)


def test_the_seed_decides_the_model(npz):
    first, again, other = (digits.train(npz, recipe="quick", epochs=2, augment=1, seed=s).costs for s in (1, 1, 2))
    assert first == again != other


def test_every_label_is_held_out_in_proportion_and_a_rare_one_not_at_all():
    units = np.repeat([0, 1, 2], [100, 50, 3])
    assert np.bincount(units[hold_out(units, None)], minlength=3).tolist() == [10, 5, 0]


@pytest.mark.parametrize("shape", [(5, 5), (16, 45), (90, 90)])
def test_any_size_of_picture_and_any_labels_are_learned(shape, tmp_path):
    random, labels = np.random.default_rng(0), np.array(["=left", "right"] * 30)
    x = random.random((60, *shape)) * 500
    x[::2, :, : shape[1] // 2] += 900
    x[1::2, :, shape[1] // 2 :] += 900
    np.savez(tmp_path / "a.npz", x=x, y=labels)
    model = digits.train(tmp_path / "a.npz", epochs=8).model
    assert model.predict(x).tolist() == labels.tolist()
    digits.predict(tmp_path / "a.npz", model, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines()[:3] == ["ImageId,Label", "1,'=left", "2,right"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("recipe", ["classic", "quick"])
@pytest.mark.parametrize("lr", [1000, 1e12, 1e300])
def test_a_run_that_diverges_says_so_and_saves_nothing(command, npz, tmp_path, recipe, lr):
    arguments = "--recipe", recipe, "--lr", lr, "--epochs", 10
    status, _, error = command("digits", "train", npz, "--out", tmp_path / "m", *arguments)
    assert status == 2 and "diverged" in error and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--lr -1", "above 0"),
        ("--lr nan", "above 0"),
        ("--epochs 0", "1 or more"),
        ("--hidden 2.5", "such as 100,50"),
        ("--hidden 99999999", "up to 16,384"),
        ("--recipe best", "default, quick, classic"),
        ("--recipe classic --channels 8", "no convolutions"),
        ("--out w.mat", "Add --recipe classic"),
        ("--out .", "is a folder"),
    ],
)
def test_a_bad_option_is_refused_before_training(command, npz, tmp_path, options, cause):
    status, _, error = command("digits", "train", npz, "--out", tmp_path / "m", *options.split())
    assert status == 2 and cause in error and "Epoch" not in error


@pytest.mark.parametrize("job", ["train", "predict", "show --data"])
def test_an_output_never_replaces_an_input(command, npz, job):
    before = npz.read_bytes()
    status, _, error = command("digits", *job.split(), npz, "--out", npz.parent / ".." / npz.parent.name / npz.name)
    assert status == 2 and "one of the inputs" in error and npz.read_bytes() == before


def test_compare_tabulates_what_train_gives(command, npz, tmp_path):
    grid = "--vary", "lr=2,1e9", "--vary", "hidden=9,9x8", "--seeds", 2, "--epochs", 20, "--recipe", "classic"
    status, output, _ = command("digits", "compare", npz, "--out", tmp_path, *grid)
    rows = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    assert status == 0 and output.count("diverged") == 2
    assert [row["diverged"] for row in rows] == ["0", "0", "2", "2"]
    alone = [digits.train(npz, recipe="classic", lr=2, hidden=(9, 8), epochs=20, seed=s).score.accuracy for s in (0, 1)]
    assert [float(rows[1][name]) for name in ("lowest", "highest")] == sorted(alone)
    assert np.asarray(Image.open(tmp_path / "costs.png")).std() > 5


def test_show_draws_one_panel_for_a_model_and_three_with_data(classic, npz, command, tmp_path):
    assert command("digits", "show", "--out", tmp_path / "one.png")[0] == 0
    digits.show(classic, npz, out=tmp_path / "three.png")
    assert Image.open(tmp_path / "three.png").width == pytest.approx(3 * Image.open(tmp_path / "one.png").width, abs=3)
    assert "picture format" in command("digits", "show", "--out", tmp_path / "a.doc")[2]


def test_the_classifier_works_in_pipelines_and_grid_searches():
    X, y = load_digits(return_X_y=True)
    names = np.array(list("abcdefghij"))[y]
    pipeline = make_pipeline(StandardScaler(), PCA(36), digits.Classifier(epochs=10))
    search = GridSearchCV(pipeline, {"classifier__lr": [1e-6, 0.01]}, cv=2, scoring="neg_log_loss").fit(X, names)
    fitted = search.best_estimator_[-1]
    assert is_classifier(fitted) and clone(fitted).get_params()["lr"] == 0.01
    assert fitted.shape_ == (1, 36)  # 36 components are no 6 × 6 picture
    assert np.mean(search.predict(X) == names) > 0.95
    np.testing.assert_allclose(search.predict_proba(X).sum(axis=1), 1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_the_classifier_learns_at_any_scale(drawn, scale):
    X, y = drawn[0].reshape(300, -1) * float(scale), drawn[1]
    classifier = digits.Classifier("quick", epochs=5).fit(X[:200], y[:200])
    assert classifier.shape_ == (28, 28) and classifier.score(X[200:], y[200:]) > 0.9
    with pytest.raises(InputError, match="expecting 784 features"):
        classifier.predict(X[:, :400])


def test_predicting_imports_nothing_heavy(drawn, tmp_path):
    Image.fromarray(drawn[0][0]).save(tmp_path / "a.png")
    code = f"from digitus import cli, digits; import sys; digits.predict({str(tmp_path)!r}); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "scipy", "matplotlib", "sklearn"} & set(modules)
    assert {name for name in modules if name.startswith("digitus.keypoints.")} == {  # for the command's options
        "digitus.keypoints.training",
        "digitus.keypoints.training.settings",
    }
