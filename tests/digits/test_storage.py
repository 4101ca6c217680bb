from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy.io import savemat

from digitus import InputError, digits
from digitus.digits import storage


def test_a_model_in_format_1_still_opens():
    """Its weights are round numbers, so that the output can be worked out. Never write it again."""
    model = digits.load(Path(__file__).with_name("format-1.safetensors"))
    picture = np.zeros((1, 3, 3))
    picture[0, 1, 2] = 1
    # Standardised: 3 there, -1 elsewhere. The filter (1, 2, 3, 4) at best gives 12 - 6, and its bias is -5.
    chance = 1 / (1 + np.exp(-2 / (1 + np.exp(-1))))
    np.testing.assert_allclose(model.predict_proba(picture), [[chance, 1 - chance]], rtol=1e-6)
    assert model.predict(picture).tolist() == ["yes"]


@pytest.mark.parametrize(
    ("recipe", "name"), [("default", "m"), ("quick", "m.npz"), ("classic", "m"), ("classic", "m.MAT")]
)
def test_a_saved_model_gives_the_same_answers(drawn, tmp_path, recipe, name):
    samples = digits.Samples(drawn[0][:30, :, 4:24] / 255, np.array(list("aöc") * 10), "three letters")
    model = digits.train(samples, tmp_path / name, recipe, epochs=3, hidden="7,6").model
    loaded = digits.load(tmp_path / name)
    np.testing.assert_allclose(loaded.predict_proba(drawn[0]), model.predict_proba(drawn[0]), atol=1e-6)
    assert (loaded.labels, loaded.shape, loaded.framed) == (["a", "c", "ö"], (28, 20), False)


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ({"Theta1": (25, 400), "Theta2": (10, 26)}, "has its bias column"),
        ({"Theta1": (25, 401), "Theta2": (10, 25)}, "needs 26 columns"),
        ({"Theta1": (401, 25), "Theta2": (26, 10)}, "a row for each unit"),
        ({"Theta1": (25, 401)}, "no Theta2"),
        ({"X": (5, 400)}, "It is data"),
    ],
)
def test_weights_of_the_wrong_shape_are_explained(tmp_path, shapes, cause):
    savemat(tmp_path / "w.mat", {name: np.ones(shape) for name, shape in shapes.items()})
    with pytest.raises(InputError, match=f"w.mat.*{cause}"):
        digits.load(tmp_path / "w.mat")


def test_foreign_cut_and_later_files_are_explained(classic, tmp_path, monkeypatch):
    save_file({"weight": np.ones(2)}, tmp_path / "foreign")
    (tmp_path / "cut").write_bytes(storage.SHIPPED.read_bytes()[:5000])
    with monkeypatch.context() as later:
        later.setattr(storage, "VERSION", 2)
        digits.save(classic, tmp_path / "later")
    for name, cause in {
        "foreign": "other program",
        "cut": "cut short",
        "later": "Upgrade",
        "absent": "missing",
    }.items():
        with pytest.raises(InputError, match=f"{name}.*{cause}"):
            digits.load(tmp_path / name)


def test_the_shipped_recogniser_is_small_and_reads_other_sizes_and_scales(drawn):
    assert storage.SHIPPED.stat().st_size < 2_000_000
    x, y = drawn
    assert [digits.load().predict(one).tolist() for one in (x[3], x[3].ravel(), x[3, 2:27, 2:27])] == [[3]] * 3
    for pictures in (x, x / 255, 255 - x, x[:, 2:-2, 5:-3], np.pad(x, ((0, 0), (30, 0), (0, 20)))):
        assert np.mean(digits.load().predict(pictures) == y) > 0.97
