import warnings

import numpy as np
import pytest
from PIL import Image
from threadpoolctl import threadpool_info

from digitus import InputError, digits
from digitus.digits.model import PIXELS_AT_ONCE
from digitus.digits.threads import FEWEST_JOBS


def test_many_samples_are_read_as_a_few_at_a_time_are():
    model, pictures = digits.load(), np.random.default_rng(0).random((FEWEST_JOBS * PIXELS_AT_ONCE // 700, 28, 28))
    few_at_a_time = np.hstack([model.outputs(some) for some in np.array_split(pictures, 20)])
    np.testing.assert_allclose(model.outputs(pictures), few_at_a_time, atol=1e-3)


def test_a_folder_is_read_in_order_and_leaves_the_process_as_it_was(tmp_path):
    paths = [tmp_path / f"{strokes}.png" for strokes in range(2 * FEWEST_JOBS)]
    for strokes, path in enumerate(paths):
        page = np.full((200, 600), 255, np.uint8)
        for place in range(strokes):
            page[70:130, 50 + 70 * place : 56 + 70 * place] = 0
        Image.fromarray(page).save(path)
    one_by_one = [digits.predict(path)[0].digits for path in paths]
    before = list(warnings.filters), threadpool_info()
    assert [reading.digits for reading in digits.predict(tmp_path)] == one_by_one
    assert len(set(one_by_one)) == len(paths)
    paths[2].write_text("not a picture")
    with pytest.raises(InputError, match=r"2\.png"):
        digits.predict(tmp_path)
    assert (warnings.filters, threadpool_info()) == before
