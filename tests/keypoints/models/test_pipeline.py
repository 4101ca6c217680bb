import numpy as np
import onnxruntime
import pytest
import torch

import digitus
from digitus.keypoints.data.dataset import Frame
from digitus.keypoints.models.intake import Intake, gather
from digitus.keypoints.models.view import measure_view


@pytest.mark.filterwarnings("ignore")
def test_the_whole_module_exports_to_onnx_for_any_batch_size(run, frames, tmp_path):
    pipeline = digitus.load(run.folder).run.pipeline
    samples = [[Frame(*view) for view in zip(*sample, strict=True)] for sample in zip(*frames[:2], strict=True)]
    samples[2][1] = Frame(None, None)
    batch = {0: torch.export.Dim("batch")}
    shapes = ([batch] * 3, [batch] * 3, batch)
    example = gather(pipeline.blueprint.views, samples[:5])
    torch.onnx.export(pipeline, example, tmp_path / "m.onnx", dynamic_shapes=shapes, dynamo=True, external_data=False)
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    for some in (samples[:1], samples):
        rgb, depth, present = gather(pipeline.blueprint.views, some)
        arrays = [tensor.numpy() for tensor in (*rgb, *depth, present)]
        points, sigma, used = session.run(None, {i.name: a for i, a in zip(session.get_inputs(), arrays, strict=True)})
        with torch.no_grad():
            expected = pipeline(rgb, depth, present)
        np.testing.assert_allclose(points, expected.points, atol=5e-5)
        np.testing.assert_allclose(sigma, expected.sigma, rtol=0.05)
        np.testing.assert_array_equal(used, present)


def test_a_large_frame_is_averaged_and_its_holes_are_not():
    rng = np.random.default_rng(0)
    frame = Frame(rng.integers(256, size=(480, 640, 3), dtype=np.uint8), rng.choice([0, 400, 800], (360, 500)))
    view = measure_view("a", [frame])
    picture = Intake([view])(*gather([view], [[frame]])[:2])[0, 0].numpy()
    np.testing.assert_allclose(picture[..., :3], frame.rgb.reshape(240, 2, 320, 2, 3).mean((1, 3)), atol=0.5)
    assert set(picture[..., 3].flat) == {0, round(255 * view.near / 400), round(255 * view.near / 800)}


def test_depth_gives_the_same_picture_in_any_unit():
    millimetres = np.random.default_rng(0).integers(300, 900, (32, 32)).astype(np.uint16)
    pictures = []
    for depth in (millimetres, 10 * millimetres, millimetres / 1000):
        view = measure_view("a", [Frame(None, depth)])
        pictures.append(Intake([view])(*gather([view], [[Frame(None, depth)]])[:2]).int())
    assert max((other - pictures[0]).abs().max() for other in pictures) <= 1
