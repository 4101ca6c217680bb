"""A run, as a program that uses its model must know it."""

from digitus.keypoints.runs.folder import Run
from digitus.keypoints.runtime.description import Description, Shapes


def describe(run: Run) -> Description:
    pipeline, config, robot = run.pipeline, run.pipeline.config, run.robot
    shapes: Shapes = {(view.name, "rgb"): (*view.rgb_shape, 3) for view in config.views if view.rgb_shape}
    shapes |= {(view.name, "depth"): view.depth_shape for view in config.views if view.depth_shape}
    articulated = robot and robot.joints and set(config.keypoints) <= {point.name for point in robot.keypoints}
    return Description(
        cameras=[view.name for view in config.views],
        recorded=list(config.cameras),
        shapes=shapes,
        keypoints=list(config.keypoints),
        unit=run.label_unit,
        max_sigma=(pipeline.max_sigma * pipeline.scale).double().numpy(),
        spread=float(pipeline.label_spread.square().mean().sqrt() * pipeline.scale),
        disagreement_limit=float(pipeline.evidence_checks.disagreement_limit),
        robot=robot if articulated else None,
        postures=run.postures if articulated else None,
    )
