import gzip
import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from scipy.io import savemat

from digitus import InputError, digits
from digitus.digits.data import kaggle, mnist


def table(x, y=None, header=True, separator=","):
    rows = [[f"pixel{index}" for index in range(x[0].size)], *x.reshape(len(x), -1).tolist()]
    if y is not None:
        rows = [[label, *row] for label, row in zip(["label", *y], rows, strict=True)]
    return "".join(separator.join(map(str, row)) + "\n" for row in rows[not header :])


@pytest.fixture(scope="session")
def forms(idx_bytes):
    """Write pictures and labels in every form, and give the path of each."""

    def save(folder, x, y):
        for name, joint, suffix in [("plain", "-", ""), ("packed", "-", ".gz"), ("dotted", ".", "")]:
            (folder / name).mkdir()
            (folder / name / f"train-images{joint}idx3-ubyte{suffix}").write_bytes(idx_bytes(x, bool(suffix)))
            (folder / name / f"train-labels{joint}idx1-ubyte{suffix}").write_bytes(idx_bytes(y, bool(suffix)))
        savemat(folder / "a.mat", {"X": [p.ravel("F") / 255 for p in x], "y": np.where(y == 0, 10, y)[:, None]})
        np.savez(folder / "a.npz", x_train=x, y_train=y)
        np.savez(folder / "inverted.npz", X=1 - x[..., None] / 255, Y=y.astype(float))
        (folder / "a.csv").write_text(table(x, y))
        np.savetxt(folder / "exponents.csv", np.c_[y, x.reshape(len(x), -1)], delimiter=",")
        (folder / "a.CSV.gz").write_bytes(gzip.compress(table(x, y).encode()))
        (folder / "unpacked.csv.gz").write_text(table(x, y))
        (folder / "tables").mkdir()
        (folder / "tables" / "train.csv.gz").write_bytes(gzip.compress(table(x, y).encode("utf-16")))
        (folder / "emnist-digits-train.csv").write_text(table(x.mT, y, header=False))
        (folder / "extended").mkdir()
        (folder / "extended" / "emnist-digits-train-images-idx3-ubyte.gz").write_bytes(idx_bytes(x.mT, True))
        (folder / "extended" / "emnist-digits-train-labels-idx1-ubyte.gz").write_bytes(idx_bytes(y, True))
        (folder / "bare.CSV").write_text(table(x, y, header=False))
        return [*folder.iterdir(), folder / "packed" / "train-images-idx3-ubyte.gz"]

    return save


@given(st.integers(3, 6).flatmap(lambda side: arrays(np.uint8, (4, side, side))), st.integers(0, 9))
def test_every_form_gives_the_same_digits(forms, tmp_path_factory, inner, label):
    x, y = np.pad(inner, ((0, 0), (1, 1), (1, 1))), np.array([0, label, 3, 9], np.uint8)
    x[0, 1, 2] = 255
    for path in forms(tmp_path_factory.mktemp("forms"), x, y):
        samples = digits.read(path)
        np.testing.assert_allclose(samples.pictures, x / 255, atol=1e-6, err_msg=path.name)
        assert samples.labels.tolist() == [str(label) for label in y]


def test_emnists_larger_transposed_digits_train_a_model_that_reads_photographs(drawn, write, tmp_path):
    x = np.stack([np.asarray(Image.fromarray(picture).resize((28, 28), box=(3, 3, 26, 26))) for picture in drawn[0]])
    (path := tmp_path / "emnist-digits-train.csv").write_text(table(x.mT, drawn[1], header=False))
    assert digits.evaluate(path).accuracy > 0.95
    Image.fromarray((255 - 200 * write("2736")).astype(np.uint8)).save(tmp_path / "a.png")
    assert digits.predict(tmp_path / "a.png", digits.train(path, recipe="quick", epochs=30).model)[0].digits == "2736"


def test_a_packed_table_is_refused_once_it_unpacks_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(kaggle, "MAX_BYTES", 10_000)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"0," * 10_000))
    with pytest.raises(InputError, match="the limit for a table"):
        digits.read(tmp_path / "a.csv.gz")


def test_a_folder_for_each_label_gives_the_same_digits(drawn, tmp_path):
    for index, (picture, label) in enumerate(zip(drawn[0][:10], drawn[1], strict=False)):
        (tmp_path / "train" / str(label)).mkdir(parents=True)
        Image.fromarray(255 - picture if index % 2 else picture).save(tmp_path / "train" / str(label) / "a.PNG")
        (tmp_path / "train" / str(label) / "._a.PNG").write_text("left by macOS")
    for framed in (None, True):
        samples = digits.read(tmp_path, framed=framed)
        np.testing.assert_allclose(samples.pictures, drawn[0][:10] / 255, atol=0.05)
        assert "".join(samples.labels) == "0123456789"


def move_label_last(text):
    return "".join("{2},{0}\n".format(*line.partition(",")) for line in text.splitlines())


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(",", ";").replace("\n", ",0\r\n").replace("783,0", "783"),
        lambda text: text.replace(",", "\t").upper(),
        lambda text: "My digits, March\n\n" + text.replace("\n", ",\n,,,\n"),
        lambda text: "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines()),
        lambda text: "".join(f"{n or ''},{line}\n" for n, line in enumerate(text.splitlines())),
        lambda text: text.replace("pixel", ""),
        lambda text: text.replace(",", ", "),
        move_label_last,
        lambda text: move_label_last(text).partition("\n")[2],
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_table_reads_the_same_however_it_was_saved(drawn, tmp_path, change, encoding):
    x, y = drawn[0][:25], drawn[1][:25]
    (tmp_path / "a.csv").write_text(change(table(x, y)), encoding)
    samples = digits.read(tmp_path / "a.csv")
    np.testing.assert_allclose(samples.pictures, x / 255, atol=1e-6)
    assert samples.labels.astype(int).tolist() == y.tolist()


@pytest.mark.parametrize("white", [1, 255])
def test_overshoot_is_kept_on_either_usual_scale(tmp_path, white):
    x = np.pad([[[-0.13, 1.12]]], ((0, 0), (2, 2), (2, 2)))
    np.savez(tmp_path / "a.npz", x=x * white)
    np.testing.assert_allclose(digits.read(tmp_path / "a.npz").pictures, x)


def test_a_label_may_be_called_train(drawn, tmp_path):
    for label in ("bus", "train"):
        (tmp_path / label).mkdir()
        Image.fromarray(drawn[0][0]).save(tmp_path / label / "a.png")
    assert [digits.read(tmp_path, part).labels.tolist() for part in ("train", "test")] == [["bus", "train"]] * 2


def test_ten_is_zero_only_in_the_exercises_layout(drawn, tmp_path):
    savemat(tmp_path / "letters.mat", {"X": drawn[0][:26].reshape(26, -1), "y": np.arange(1, 27)})
    assert digits.read(tmp_path / "letters.mat").labels[9] == "10"


def test_training_and_test_parts_are_told_apart(drawn, idx_bytes, npz, tmp_path):
    (tmp_path / "kaggle").mkdir()
    for part, name, count in [("train", "train", 5), ("t10k", "test", 3)]:
        (tmp_path / f"{part}-images-idx3-ubyte").write_bytes(idx_bytes(drawn[0][:count]))
        (tmp_path / "kaggle" / f"{name}.csv").write_text(table(drawn[0][:count]))
    sizes = [
        len(digits.read(path, part)) for path in (tmp_path, tmp_path / "kaggle", npz) for part in ("train", "test")
    ]
    assert sizes == [5, 3, 5, 3, 200, 100]


@given(st.floats(0, 0.99))
def test_a_binary_file_cut_anywhere_is_refused_by_name(forms, drawn, tmp_path_factory, share):
    folder = tmp_path_factory.mktemp("cut")
    forms(folder, drawn[0][:3], drawn[1][:3])
    for path in [folder / "a.mat", folder / "a.npz", folder / "a.CSV.gz", *folder.glob("*/*images*")]:
        path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
        with pytest.raises(InputError, match=path.name):
            digits.read(path)


ROWS = table(np.eye(4, dtype=int)[None].repeat(2, 0), [1, 2])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.mat", b"MATLAB 7.3 MAT-file".ljust(600), "v7.3"),
        ("a.mat", b"# Created by Octave 8", "Octave's own format"),
        ("a.pdf", b"%PDF-1.7", "not a data set"),
        ("a-images-idx3-ubyte", b"\0\0\x08\x03" + b"\x7f" * 12, "over the limit"),
        ("a-labels-idx1-ubyte", b"\0\0\x08\x01\0\0\0\x01\x07", "holds labels"),
        ("a.csv", b"ImageId,Label\n1,7\n", "no row of pixels"),
        ("a.csv", ROWS[:-6].encode(), "row 3: has 14 cells"),
        ("a.csv", ROWS.replace("\n2,1", "\n2,x").encode(), "row 3, column 2: 'x' is not a number"),
        ("a.csv", ROWS.replace("\n2,1", "\n2,nan").encode(), "sample 2: a pixel is NaN"),
        ("a.csv", ROWS.replace("\n2,", "\n,").encode(), "row 3: has no label"),
        ("a.csv", ROWS.replace("label", "name").encode(), "has no labels"),
        ("a.csv", ROWS.replace("\n2,", "\ncat,").encode(), "does not know (cat)"),
        ("a.npz", None, "is missing"),
    ],
)
def test_a_bad_file_gets_one_message_with_its_cause(command, tmp_path, name, content, cause):
    if content:
        (tmp_path / name).write_bytes(content)
    status, output, error = command("digits", "evaluate", tmp_path / name)
    assert (status, output, error.count("\n")) == (2, "", 1)
    assert name in error and cause in error


def test_pickled_arrays_are_not_loaded(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.array([{}], object))
    with pytest.raises(InputError, match="allow_pickle"):
        digits.read(tmp_path / "a.npz")


@pytest.fixture
def mirror(drawn, idx_bytes, tmp_path, monkeypatch):
    """A local server with a small stand-in for MNIST. Gives its folder, and the paths that were asked for."""
    folder, asked = tmp_path / "served", []
    folder.mkdir()
    for name in mnist.SHA256:
        array = drawn["labels" in name][: 20 if "train" in name else 10]
        (folder / f"{name}.gz").write_bytes(idx_bytes(array, packed=True))
        monkeypatch.setitem(mnist.SHA256, name, hashlib.sha256(idx_bytes(array)).hexdigest())

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(mnist, "MIRRORS", (f"{url}/gone/", url))
        monkeypatch.delenv("DIGITUS_MNIST_URL", raising=False)
        monkeypatch.setenv("DIGITUS_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        yield folder, asked
        server.shutdown()


def test_mnist_is_downloaded_once_and_again_if_the_cache_is_damaged(mirror, command, tmp_path):
    _, asked = mirror
    assert command("digits", "train", "mnist", "--out", "m", "--recipe", "classic")[0] == 0
    assert (len(digits.read("mnist")), len(asked)) == (20, 4)  # two files, each missing from the first mirror
    (tmp_path / "cache" / "mnist" / "train-labels-idx1-ubyte").write_bytes(b"damaged")
    assert (len(digits.read("mnist")), len(asked)) == (20, 6)
    assert len(digits.read("mnist", "test")) == 10


def test_a_download_with_the_wrong_checksum_is_not_kept(mirror, drawn, idx_bytes, monkeypatch, tmp_path):
    (mirror[0] / "train-images-idx3-ubyte.gz").write_bytes(idx_bytes(drawn[0][:7], packed=True))
    monkeypatch.setenv("DIGITUS_MNIST_URL", mnist.MIRRORS[1])
    with pytest.raises(InputError, match="does not match the known hash"):
        digits.read("mnist")
    assert len(mirror[1]) == 1 and not list(tmp_path.glob("cache/mnist/*"))


def test_the_checksums_are_those_of_mnist(real_data):
    for name, checksum in mnist.SHA256.items():
        content = gzip.decompress((real_data / "digits" / f"{name}.gz").read_bytes())
        assert hashlib.sha256(content).hexdigest() == checksum
