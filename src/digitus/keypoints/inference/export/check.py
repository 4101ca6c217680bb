"""Comparing an ONNX model with the run in torch."""

import cv2
import numpy as np
import onnx
import onnxruntime
import torch

from digitus.keypoints.geometry.metrics import MILLIMETRES
from digitus.keypoints.inference.export.inputs import feed
from digitus.keypoints.io.dataset import Frame
from digitus.keypoints.preprocess.preprocessor import gather
from digitus.keypoints.preprocess.view import View
from digitus.keypoints.runs.folder import Run
from digitus.keypoints.runtime.session import OUTPUTS

TOLERANCE_MM = 0.05
SIGMA_TOLERANCE = 0.01  # of sigma itself, on top of the millimetres
DRAWN = 3  # samples, for a run that kept none


class ExportError(RuntimeError):
    """The ONNX model does not give what the run gives in torch."""


def check(model: onnx.ModelProto, run: Run) -> float:
    """Return the largest distance in mm between the two's points, for a batch and for each of its samples alone."""
    views, options = run.pipeline.config.views, onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    samples, millimetres, worst = trial_samples(run), MILLIMETRES[run.label_unit], 0.0
    with torch.inference_mode():
        expected = run.pipeline(*gather(views, samples))
    for rows in (range(len(samples)), *([row] for row in range(len(samples)))):
        answers = session.run(OUTPUTS, feed(views, [samples[row] for row in rows]))
        for row, points, sigma, used in zip(rows, *answers, strict=True):
            seen = expected._make(part[row].numpy() for part in expected)
            off = float(np.linalg.norm(points - seen.points, axis=-1).max()) * millimetres
            if not off <= TOLERANCE_MM:
                cause = f"its points differ from the run's by {off:.3f} mm, past the limit of {TOLERANCE_MM}"
            elif not np.allclose(sigma, seen.sigma, SIGMA_TOLERANCE, TOLERANCE_MM / millimetres):
                cause = "its sigma differs from the run's"
            elif not np.array_equal(used, seen.used):
                cause = "it believes other cameras than the run does"
            else:
                worst = max(worst, off)
                continue
            raise ExportError(
                f"The ONNX model of {run.folder} was not written: {cause}. Upgrade torch, onnxscript and onnxruntime."
            )
    return worst


def trial_samples(run: Run) -> list[list[Frame]]:
    """Return the samples that the run kept, and the first again: as BGR, in another depth unit, and less a camera."""
    views, rng = run.pipeline.config.views, np.random.default_rng(0)
    samples = run.examples() or [[draw(view, rng) for view in views] for _ in range(DRAWN)]
    first = samples[0]
    samples.append([frame._replace(rgb=frame.rgb[..., ::-1]) if frame.rgb is not None else frame for frame in first])
    samples.append([frame._replace(depth=10 * frame.depth) if frame.depth is not None else frame for frame in first])
    if len(views) > 1:
        samples.append([Frame(None, None), *first[1:]])
    return samples


def draw(view: View, rng: np.random.Generator) -> Frame:
    """Return smooth blobs of colour, and of depth with holes, in the range that the camera measures."""

    def blobs(shape: tuple[int, int], channels: int) -> np.ndarray:
        return cv2.resize(rng.random((12, 12, channels), np.float32), shape[::-1])

    rgb = view.rgb_shape and (255 * blobs(view.rgb_shape, 3)).astype(np.uint8)
    depth = view.depth_shape and view.near * (1 + blobs(view.depth_shape, 1)) * (blobs(view.depth_shape, 1) > 0.2)
    return Frame(rgb, depth)
