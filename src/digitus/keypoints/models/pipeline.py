"""The one stateless module that goes from raw frames to points. Training, prediction and export all run it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from digitus.errors import InputError
from digitus.keypoints.calibration.pinhole import Pinhole, fit_pinhole, raw_projection
from digitus.keypoints.geometry.warps import lift, project
from digitus.keypoints.models.evidence_checks import EvidenceChecks
from digitus.keypoints.models.health import HEALTH, Inspection, PictureChecks, has
from digitus.keypoints.models.lifter import Lifter
from digitus.keypoints.models.network import Aim, Evidence, Network
from digitus.keypoints.models.regressor import Regressor, channels_of, small_cnn
from digitus.keypoints.models.rig import Rig
from digitus.keypoints.models.transforms import Transforms
from digitus.keypoints.models.triangulator import Architecture, Triangulator
from digitus.keypoints.models.trunks import backbone
from digitus.keypoints.models.voter import Voter
from digitus.keypoints.models.voting import VoterArchitecture
from digitus.keypoints.preprocess.preprocessor import Preprocessor
from digitus.keypoints.preprocess.samples import Samples
from digitus.keypoints.preprocess.stabilisation import Stabiliser
from digitus.keypoints.preprocess.view import View
from digitus.keypoints.runtime.faults import Fault

AUTO, VOTER, TRIANGULATOR, LIFTER = "auto", "voter", "triangulator", "lifter"
SMALL, OWN = "small", "own"  # any other model is one of timm's
GEOMETRIC = AUTO, VOTER, TRIANGULATOR  # the models that can be asked for, and that use cameras
CLASH = 0.6  # of the least distance between two keypoints in training, which only a mistake comes under
SIGMA_MARGIN = 2  # a point is ok up to this many times the sigma that 98% of the held-out ones stay under,
VAGUEST_SIGMA = 0.9  # but never past this share of its spread,
UNFITTED_SIGMA = 0.25  # or past this one in a run that measured no limit
STILL = 2**-13  # the spread that is given to a coordinate which never moved in training


@dataclass(frozen=True)
class ModelConfig:
    """All that it takes to build a pipeline, short of its weights."""

    cameras: tuple[str, ...]  # all that the training data had
    views: tuple[View, ...]  # those that the model uses
    keypoints: tuple[str, ...]
    stabilised: bool
    transforms: Transforms
    model: str
    architecture: Architecture | None = None  # of the triangulator or the lifter
    voter: VoterArchitecture | None = None
    sessions: int = 1  # whose backgrounds the stabiliser has


class PipelineOutput(NamedTuple):
    points: Tensor  # (B, K, 3), in the labels' frame and unit; NaN for a sample with no frames
    sigma: Tensor  # (B, K, 3)
    used: Tensor  # (B, V) bool
    faults: Tensor  # (B, V), sums of `Fault`
    covariance: Tensor  # (B, K, 3, 3), with the squares of sigma on its diagonal
    planes: Tensor  # (B, V, K, R, 4), each view's own: `plane · lift(point)` is a miss in sigmas. Zeros if it has none


class Pipeline(nn.Module):
    """Preprocessing, stabilisation, health checks and a network, which works on centred and scaled labels.

    The parts that were fitted to the data are given. Any that is not starts blank, for a state dict to fill.
    """

    centre: Tensor
    scale: Tensor
    sigma_scale: Tensor
    label_mean: Tensor
    label_spread: Tensor
    least_apart: Tensor
    max_sigma: Tensor

    def __init__(
        self,
        config: ModelConfig,
        module: nn.Module | None = None,
        pretrained: bool = False,
        *,
        rig: Rig | None = None,
        stabiliser: Stabiliser | None = None,
        picture_checks: PictureChecks | None = None,
    ) -> None:
        super().__init__()
        self.config = config
        self.preprocessor = Preprocessor(config.views)
        sizes = self.preprocessor.sizes
        self.stabiliser = (stabiliser or Stabiliser(sizes, config.sessions)) if config.stabilised else None
        self.picture_checks = picture_checks or PictureChecks(config.views, self.preprocessor.sizes)
        self.network = build_network(config, rig or Rig(self.preprocessor.sizes), module, pretrained)
        self.evidence_checks = EvidenceChecks(len(config.views))
        self.register_buffer("centre", torch.zeros(3))
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("sigma_scale", torch.ones(()))  # measured on the held-out frames
        for name in ("label_mean", "label_spread"):  # what is known without looking
            self.register_buffer(name, torch.zeros(len(config.keypoints), 3))
        self.register_buffer("least_apart", torch.zeros(2 * [len(config.keypoints)]))
        self.register_buffer("max_sigma", torch.zeros(len(config.keypoints)))  # of a point that is ok
        self.register_load_state_dict_pre_hook(Pipeline.allow_for_unfitted)

    def allow_for_unfitted(self, weights: dict[str, Tensor], *_: object) -> None:
        """Leave blank the checks that a stored run did not fit, so that they find nothing."""
        for part in ("picture_checks", "evidence_checks"):
            for name, blank in self.get_submodule(part).state_dict(prefix=f"{part}.").items():
                weights.setdefault(name, blank)
        weights.setdefault("max_sigma", most_sigma(weights["label_spread"], UNFITTED_SIGMA))

    def fit_labels(self, samples: Samples) -> None:
        """Note from the training labels where the keypoints go, and how near each two can come."""
        self.centre, self.scale, labels = samples.centre, samples.scale, samples.labels[: samples.training]
        self.label_mean = labels.nanmean(0)
        self.label_spread = (labels - self.label_mean).square().nanmean(0).sqrt().clamp(min=STILL)
        nearest = [(labels - one[:, None]).norm(dim=-1).nan_to_num(torch.inf).amin(0) for one in labels.unbind(1)]
        self.least_apart = CLASH * torch.stack(nearest).nan_to_num(posinf=0)

    def projection(self, view: int) -> np.ndarray | None:
        """Return the matrix (3, 4) by which the network takes labels to a view's raw pixels, if it has one."""
        rig = self.network.rig
        if not rig.found[view]:
            return None
        to_pixels = rig.windows[view].double() @ rig.projections[view].double()
        return raw_projection(to_pixels, self.config.views[view], self.centre, self.scale)

    def cameras(self) -> list[Pinhole | None]:
        """Return each view's camera as training has refined it, in the labels' frame and the raw frames' pixels."""
        centre, scale = self.centre.double().numpy(), float(self.scale)
        cameras: list[Pinhole | None] = [None] * len(self.config.views)
        for place, view in enumerate(self.config.views):
            if (matrix := self.projection(place)) is not None:
                camera = fit_pinhole(matrix, view.raw_shape[::-1], centre, scale)
                cameras[place] = replace(camera, credible=camera.credible and bool(self.network.rig.determined[place]))
        return cameras

    def forward(self, rgb: Sequence[Tensor | None], depth: Sequence[Tensor | None], present: Tensor) -> PipelineOutput:
        """Take each camera's colour (B, H, W, 3) uint8 and depth (B, H, W) float32, and who is present (B, V)."""
        return self.predict(self.preprocessor(rgb, depth), present)

    def fit_limits(self, pictures: Tensor, motion: Tensor, present: Tensor) -> None:
        """Fit the limits of the checks on the network's evidence to some held-out samples."""
        self.network.fit_limits(pictures, motion, present, self.picture_checks.without_background)
        batches = zip(pictures.split(8), motion.split(8), present.split(8), strict=True)
        self.evidence_checks.fit([self.network.observe(*some) for some in batches], present)

    def fit_sigma(self, output: PipelineOutput, labels: Tensor) -> PipelineOutput:
        """Scale sigma to the errors of the held-out samples, and set its limit. Return what they would give now."""
        ordinary = ~output.faults.any(1)[:, None, None] & (self.label_spread > STILL)
        factor = widening(((output.points - labels).abs() / output.sigma)[ordinary])
        self.sigma_scale *= factor
        widened = torch.where(ordinary, factor, 1)
        sigma, sound = output.sigma * widened, output.used.any(1) & ~output.faults.any(1)
        usual = sigma[sound].amax(-1).quantile(0.98) / self.scale if sound.any() else torch.inf
        self.max_sigma = most_sigma(self.label_spread, VAGUEST_SIGMA).clamp(max=SIGMA_MARGIN * usual + STILL)
        covariance = output.covariance * widened[..., None] * widened[..., None, :]
        return output._replace(sigma=sigma, covariance=covariance)

    def predict(
        self, pictures: Tensor, present: Tensor, allowed: Tensor | None = None, aim: Aim | None = None
    ) -> PipelineOutput:
        """Carry on from the preprocessor's pictures. A view that is not `allowed` is checked, and never used."""
        inspection = self.picture_checks(pictures, self.stabiliser)
        sound = present & ~self.picture_checks.fatal(inspection.faults)
        aim = aim and self.usable(aim)
        evidence = self.network.observe(inspection.pictures, inspection.motion, sound, aim)
        judgement = self.evidence_checks(evidence, sound, inspection, allowed)
        strange = judgement.strange | has(inspection.faults, Fault.STRANGE)
        used, slide = judgement.used, self.slide(inspection) * (present & ~strange)
        faults = torch.where(
            strange, inspection.faults - inspection.faults % 16 + int(Fault.STRANGE), inspection.faults
        )
        faults = faults * present + judgement.faults + (slide > HEALTH.least_slide) * int(Fault.MOVED)
        found = self.network.locate(evidence, used)
        points, own_sigma = found.mean, found.log_sigma.exp() * self.sigma_scale
        lost = ~used | has(faults, Fault.DEPTH)
        sigma = self.evidence_checks.allow_for_gaps(judgement, points, own_sigma, lost, self.least_apart / CLASH)
        sigma = torch.maximum(sigma, self.evidence_checks.least_sigma(judgement, points))
        sigma = torch.maximum(sigma, HEALTH.slide_sigma * (slide * used).amax(1)[:, None, None])
        sigma = torch.maximum(sigma, self.crowding(points))
        if not self.network.allows_for_gaps:
            sigma = torch.maximum(sigma, lost.any(1)[:, None, None] * self.label_spread)
        seeing = used.any(1)[:, None, None] & (self.label_spread != STILL)
        points, sigma = torch.where(seeing, points, self.label_mean), torch.where(seeing, sigma, self.label_spread)
        covariance = covariance_of(sigma, own_sigma * seeing, found.correlation) * self.scale.square()
        empty = torch.where(present.any(1), 0.0, torch.nan)[:, None, None]
        points = points * self.scale + self.centre + empty
        planes = self.planes_of(evidence, sound & ~strange)
        return PipelineOutput(points, sigma * self.scale + empty, used, faults, covariance, planes)

    def usable(self, aim: Aim) -> Aim:
        """Scale an aim, and withdraw it from keypoints that clash, since both would go on following the same one."""
        points = (aim.points - self.centre) / self.scale
        clashing = ((points[:, None] - points).square().sum(-1) < self.least_apart.square()) & aim.known
        return Aim(points, aim.known & ~clashing.any(-1))

    def crowding(self, points: Tensor) -> Tensor:
        """Return the least sigma (B, K, 3) of points that are nearer to another than they ever were in training."""
        apart = ((points[:, None] - points[:, :, None]).square().sum(-1) + 1e-12).sqrt()
        clashing = (apart < self.least_apart).any(-1, True)  # one of the two was mistaken for the other
        shortfall = (self.least_apart / CLASH - apart).amax(-1, True)
        return torch.where(clashing, self.label_spread, shortfall / 2)

    def slide(self, inspection: Inspection) -> Tensor:
        """Return how far each camera (B, V) may have slid: as far as its picture shifted, unless it only turned."""
        rig = self.network.rig
        centres = rig.windows[:, None, :2, 2]
        sessions = self.stabiliser.offsets if self.stabiliser and self.stabiliser.later else None
        usual = centres[None] if sessions is None else project(sessions, centres)
        shift = (project(inspection.motion, centres)[:, None] - usual)[..., 0, :].norm(dim=-1).amin(1)
        return inspection.parallax * shift / rig.pixels_per_unit()

    def planes_of(self, evidence: Evidence, sound: Tensor) -> Tensor:
        """Return the observations of the views that are `sound` (B, V), over their sigma and in the labels' frame."""
        if evidence.observations is None or evidence.comparable is None:
            return 0 * sound[..., None, None, None] * self.scale.new_ones(len(self.max_sigma), 1, 4)
        weights = (-evidence.observations.log_sigma).exp() * (sound & evidence.comparable)[..., None, None]
        to_scaled = torch.cat([torch.eye(3, device=sound.device), -self.centre[:, None]], 1) / self.scale
        return (evidence.observations.planes * weights[..., None]) @ torch.cat([to_scaled, lift(0 * self.centre)[None]])


def most_sigma(spread: Tensor, share: float) -> Tensor:
    return (share * spread.amax(1)).clamp(min=STILL)


def covariance_of(sigma: Tensor, own_sigma: Tensor, correlation: Tensor | None) -> Tensor:
    """Return covariances (B, K, 3, 3). What the checks added to the network's own sigma is not correlated."""
    eye = torch.eye(3, device=sigma.device)
    diagonal = sigma.square()[..., None] * eye
    if correlation is None:
        return diagonal
    return diagonal + own_sigma[..., None] * own_sigma[..., None, :] * correlation * (1 - eye)


def widening(errors: Tensor) -> float:
    """Return the factor on sigma that puts 95% of errors, given in sigmas, within two. Gross errors are left out."""
    known = errors[errors.isfinite()].cpu().numpy()
    if not len(known):
        return 1.0
    return max(float(np.quantile(known[known <= 10 * np.quantile(known, 0.7)], 0.95)) / 2, 1e-6)


def build_network(config: ModelConfig, rig: Rig, module: nn.Module | None, pretrained: bool) -> Network:
    keypoints, channels = len(config.keypoints), len(channels_of(config.views))
    if config.voter is not None:
        return Voter(rig, config.transforms, keypoints, config.voter, pretrained)
    if config.architecture is not None:
        kind = Lifter if config.model == LIFTER else Triangulator
        return kind(rig, config.transforms, keypoints, config.architecture, pretrained)
    if config.model == SMALL:
        module = small_cnn(channels, config.transforms.side, 3 * keypoints)
    elif config.model != OWN:
        module = backbone(config.model, channels, 3 * keypoints, pretrained)
    elif module is None:
        raise InputError(
            "This run is of your own nn.Module, and holds no code. Open it with digitus.load(run, module)."
        )
    return Regressor(rig, config.transforms, config.views, module)
