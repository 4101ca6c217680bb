"""Opening what earlier releases stored. A run or a checkpoint is brought to today's format here, and nowhere else."""

import re
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter
from torch import Tensor

from digitus.errors import InputError
from digitus.keypoints.geometry.metrics import MILLIMETRES
from digitus.keypoints.models.health import BLANK, PictureChecks
from digitus.keypoints.preprocess.labels import unit_for
from digitus.keypoints.preprocess.preprocessor import Preprocessor
from digitus.keypoints.preprocess.view import View

FORMAT = 3
RENAMED = {  # the starts of weights' names in formats 1 and 2, and in format 3
    "steadier.": "stabiliser.",
    "lookout.": "picture_checks.",
    "network.glance.": "network.heatmaps.",
    "network.familiarity.usual.": "network.heatmaps.ood.gaussian.",
    "network.familiarity.": "network.heatmaps.ood.",
    "network.judge.": "network.fusion.",
    "network.second_judge.": "network.second_fusion.",
    "network.close_up.": "network.refiner.",
    "network.rig.cameras": "network.rig.projections",
}
MOVED = dict.fromkeys(("network.discord_limit", "network.disagreement_limit"), "evidence_checks.disagreement_limit")

type Json = dict[str, Any]
type Weights = dict[str, Tensor]


def require_format(version: int, folder: Path) -> None:
    if version > FORMAT:
        raise InputError(f"{folder} has format {version}, and this digitus reads up to {FORMAT}. Upgrade digitus.")


def migrate(version: int, description: Json, weights: Weights) -> tuple[Json, Weights]:
    """Return a run's description, or a checkpoint's record, and its weights, as they would be stored today."""
    weights = {name.replace(".nearness_range", ".inverse_depth_range"): value for name, value in weights.items()}
    weights = {MOVED.get(name, name): value for name, value in weights.items()}
    weights.setdefault("network.rig.determined", weights["network.rig.found"].clone())
    if version >= 3:
        return description, weights
    old, plan = description["blueprint"], dict(description["plan"])
    plan["mining"] = plan.pop("reviews", False)
    transforms = dict(old["transforms"])
    transforms["strength"] = transforms.pop("vigour", 1.0)
    config = {name: old[name] for name in ("cameras", "views", "keypoints")} | {
        "stabilised": old["steadied"],
        "transforms": transforms,
        "model": "lifter" if old["model"] == "follower" else old["model"],
        "architecture": old["widths"] and architecture_of(old["widths"]),
    }
    starts = re.compile("^(" + "|".join(map(re.escape, RENAMED)) + ")")
    weights = {starts.sub(lambda start: RENAMED[start[0]], name): value for name, value in weights.items()}
    weights["network.rig.trusted"] = weights["network.rig.found"] & (weights["network.rig.likeness"] > 0.35)
    if not old.get("watchful"):
        weights |= without_health_checks(config)
    return description | {"config": config, "plan": plan} | true_unit(description, weights), weights


def true_unit(description: Json, weights: Weights) -> Json:
    """Formats 1 and 2 said metres unless they were told otherwise, even of labels that spread over hundreds."""
    if description.get("label_unit") != "m" or not weights["scale"] > 5:
        return {}
    unit = unit_for(float(weights["scale"]), float(weights["centre"].norm()))
    held_out, factor = description["held_out"], MILLIMETRES[unit] / MILLIMETRES["m"]
    scaled = held_out and {name: value * factor if name.endswith("_mm") else value for name, value in held_out.items()}
    return {"label_unit": unit, "held_out": scaled}


def architecture_of(widths: Json) -> Json:
    trunk = None
    if widths["glance"]:
        fine, middle, coarse = widths["glance"]
        if widths.get("residual"):
            stem, deep = [(fine, 4, 4), (middle, 2, 2), (middle,)], [(coarse, 3, 2), *3 * [(coarse, 3, 1, True)]]
        else:
            stem, deep = [(fine, 4, 4), (fine,), (middle, 3, 2), (middle,)], [(coarse, 3, 2), (coarse,), (coarse,)]
        trunk = {
            part: [dict(zip(("channels", "size", "stride", "skip"), layer, strict=False)) for layer in layers]
            for part, layers in (("stem", stem), ("deep", deep))
        }
    scores_features = widths.get("wary", False)
    return {
        "trunk": trunk,
        "refiner": widths["close_up"],
        "fusion": widths["judge"],
        "scores_features": scores_features,
    }


def without_health_checks(config: Json) -> Weights:
    """Return what a run of format 1 did not learn, as values that refuse only a picture that is wholly blank."""
    views, keypoints = TypeAdapter(tuple[View, ...]).validate_python(config["views"]), len(config["keypoints"])
    checks = PictureChecks(views, Preprocessor(views).sizes)
    checks.least_texture.fill_(BLANK)
    return checks.state_dict(prefix="picture_checks.") | {
        "label_mean": torch.zeros(keypoints, 3),
        "label_spread": torch.ones(keypoints, 3),
        "least_apart": torch.zeros(keypoints, keypoints),
    }
