"""The model for robots with few distinct poses, top to bottom. Shapes: B samples, V views, K keypoints, N crops.

1. A virtual camera looks at the whole workspace in each view. Every cell of its crop votes for where each keypoint is,
   in depth too, so a keypoint that is hidden or out of view follows from what can be seen of the robot.
2. If the hand is small in that crop, the same network votes again in a crop about where the views together put it,
   and once more about where that look put it.
3. The views' results are triangulated, each weighted by its own sigma.

Nothing is learned of where the robot usually is, so what was learned in one place holds in all others.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from digitus.keypoints.geometry.sampling import as_planes
from digitus.keypoints.geometry.triangulation import distances, triangulate
from digitus.keypoints.geometry.warps import lift
from digitus.keypoints.models.crop_augmentation import disturbed_colour, disturbed_crops
from digitus.keypoints.models.layers import full_precision
from digitus.keypoints.models.network import (
    Aim,
    Evidence,
    Losses,
    Network,
    Observations,
    Points,
    aimed,
    bounded,
    laplace,
    penalty,
)
from digitus.keypoints.models.rig import Rig
from digitus.keypoints.models.scenery import with_other_scenery
from digitus.keypoints.models.transforms import Transforms, noise, recolour
from digitus.keypoints.models.virtual_cameras import Crops, Frames, RealCameras
from digitus.keypoints.models.voting import VoterArchitecture, Votes, VotingNetwork

IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406, 0.0), (0.229, 0.224, 0.225, 1.0)


@dataclass(frozen=True)
class VoterConfig:
    wide_share: float = 0.3  # of a batch's crops show the whole workspace, if the others are close
    depth_dropout: float = 0.1  # how often a crop's depth is hidden, so that its loss is survived
    depth_weights: tuple[float, float] = 0.75, 0.25  # in the loss: of a lone view, and of one among others
    heat_weights: tuple[float, float] = 0.02, 0.05  # likewise. A lone view needs votes from afar to tell distance
    landmark_weight: float = 0.5  # of all links' origins in the loss, against all keypoints
    leash: float = 3.0  # sigmas by which other views may draw a close crop aside, so that a faulty one cannot blind it


VOTER = VoterConfig()


class Voter(Network):
    targets: Tensor
    radii: Tensor
    members: Tensor

    def __init__(
        self, rig: Rig, transforms: Transforms, keypoints: int, architecture: VoterArchitecture, pretrained: bool
    ) -> None:
        super().__init__(rig, transforms)
        views, self.hands, self.reads_depth = len(rig.sizes), len(architecture.hands), architecture.depth
        self.looks = architecture.looks
        self.cameras = RealCameras(rig.sizes, architecture.placements)
        self.network = VotingNetwork(views * (1 + self.hands), keypoints, architecture, pretrained)
        self.register_buffer("targets", torch.zeros(views, 3))  # of the wide crops
        self.register_buffer("radii", torch.ones(views, 1 + self.hands))  # of the wide crop, then the close ones
        shown = [range(keypoints), *architecture.hands]
        members = torch.tensor([[float(keypoint in some) for keypoint in range(keypoints)] for some in shown])
        self.register_buffer("members", members, persistent=False)  # (1 + hands, K)

    def camera_parameters(self) -> list[nn.Parameter]:
        return [*super().camera_parameters(), self.cameras.corrections]

    def vote(self, frames: Frames, crops: Crops, stage: Tensor) -> Votes:
        """`stage` (N, G) is 0 for a wide crop, and counts the hands from 1."""
        with torch.no_grad(), full_precision(stage):
            values = recolour(self.cameras.render(frames, crops, self.transforms.side), self.transforms, self.training)
            colour, inverse_depth = values.mT.flatten(0, 1).split_with_sizes([3, 1], 1)  # (N × G, channels, P)
            depth = self.relative_depth(inverse_depth, frames, crops) if self.reads_depth else 0 * inverse_depth
            planes = torch.cat([disturbed_colour(colour / 255) if self.training else colour / 255, depth], 1)
            mean, deviation = (planes.new_tensor(each)[:, None] for each in (IMAGENET_MEAN, IMAGENET_DEVIATION))
            images = ((planes - mean) / deviation).unflatten(2, (self.transforms.side, -1))
        kinds = frames.view[:, None] * (1 + self.hands) + stage
        return self.network(images.contiguous(memory_format=torch.channels_last), kinds.flatten())

    def relative_depth(self, inverse_depth: Tensor, frames: Frames, crops: Crops) -> Tensor:
        """Return how far readings (N × G, 1, P) lie before a point well behind the crop's target. No reading is 0."""
        rows = self.rig.depth_rows[frames.view][:, None, None]  # (N, 1, 1, 4)
        expected = (rows * lift(crops.position + crops.axes[..., 2:, :] * crops.distance)).sum(-1, keepdim=True)
        per_radius = rows[..., :3].square().sum(-1, keepdim=True).sqrt() * crops.tangent * crops.distance
        before = (expected.flatten(0, 1) - 1 / inverse_depth.clamp(min=1)) / (per_radius.flatten(0, 1) + 1e-9)
        read = (inverse_depth >= 1) & (per_radius.flatten(0, 1) > 0)
        if self.training:
            read &= noise(read[..., :1]) > 2 * VOTER.depth_dropout - 1
        return (2 * before.clamp(-1, 1) + 2.5) * read

    def observe(self, pictures: Tensor, motion: Tensor, present: Tensor, aim: Aim | None = None) -> Evidence:
        batch, views = present.shape
        view = torch.arange(views, device=present.device).expand(batch, views).flatten()
        frames, radii = self.cameras.frames(as_planes(pictures), motion.flatten(0, 1), view), self.radii[view]

        def look(targets: Tensor, first: int, last: int) -> tuple[Observations, Tensor]:
            """Vote in these stages' crops, and take each keypoint's observations and features from that of its hand."""
            crops, stages = (
                Crops.at(frames, targets, radii[:, first:last]),
                torch.arange(first, last, device=view.device),
            )
            votes = self.vote(frames, crops, stages.expand(len(view), -1))
            coordinates, log_sigma, features = (
                part.unflatten(0, (len(view), -1)) for part in (*votes.widened(), votes.shares @ votes.features.mT)
            )
            planes, length = crops.planes(coordinates)
            planes, log_sigma, features = (
                (part * self.members[first:last, :, None]).sum(1).unflatten(0, (batch, views))
                for part in (planes.flatten(3), log_sigma + length.log(), features)
            )
            return Observations(planes.unflatten(3, (3, 4)), bounded(log_sigma)), features

        seen, features = look(self.targets[view][:, None], 0, 1)
        for remaining in reversed(range(self.looks if self.hands else 0)):
            shares = self.members[1:] / self.members[1:].sum(1, keepdim=True)
            points = aimed(None if remaining else aim, self.agreed(seen, present))
            seen, features = look(shares @ points.flatten(0, 1), 1, 1 + self.hands)
        return Evidence(None, seen, self.rig.found, features)

    def agreed(self, seen: Observations, present: Tensor) -> Tensor:
        """Return the triangulated points for each view (B, V, K, 3), kept near where that view alone has them."""
        points, leash = self.fuse(seen, present).mean, VOTER.leash * seen.log_sigma.exp()
        misses = distances(seen.planes, points)
        excess = misses - misses.minimum(leash).maximum(-leash)
        return points[:, None] - (excess[..., None] * seen.planes[..., :3]).sum(-2)

    def locate(self, evidence: Evidence, present: Tensor) -> Points:
        assert evidence.observations is not None
        return self.fuse(evidence.observations, present)

    def fuse(self, seen: Observations, present: Tensor) -> Points:
        """Views misjudge the hand's size alike, so all their depths together count as one."""
        counted = (present & self.rig.found).float()[..., None, None]
        depth = counted / counted.sum(1, keepdim=True).clamp(min=1)
        weights = (-2 * seen.log_sigma).exp() * torch.cat([counted, counted, depth], -1)
        anywhere = 0 * seen.log_sigma[:, 0]  # about the labels' centre, which is what is left without any view
        return Points.of(*triangulate(seen.planes, weights, anywhere, anywhere[..., :1] + 0.1))

    def loss(self, pictures: Tensor, motion: Tensor, present: Tensor, labels: Tensor, kind: str) -> Losses:
        """Learn from one crop of each sample, since two of one moment teach less than two of different ones.

        The labels are of the keypoints, and then of the architecture's links.
        """
        with full_precision(pictures):
            rows, usable = torch.arange(len(present), device=present.device), present & self.rig.found
            view = (usable + 0.4 * noise(present)).argmax(1)
            pictures = with_other_scenery(pictures).flatten(0, 1).index_select(0, rows * present.shape[1] + view)
            frames = self.cameras.frames(as_planes(pictures[:, None]), motion[rows, view], view)
            close = (rows + torch.rand((), device=rows.device)) / len(rows) > VOTER.wide_share
            stage = close * torch.randint_like(view, 1, 1 + self.hands) if self.hands else 0 * view
            keypoints, known = self.members.shape[1], labels[..., 0].isfinite() * usable[rows, view, None]
            wanted, labels = self.members[stage] * known[:, :keypoints], labels.nan_to_num()  # (B, K)
            hand = (wanted[..., None] * labels[:, :keypoints]).sum(1) / wanted.sum(1, keepdim=True).clamp(min=1)
            targets, radius = torch.where(stage[:, None] > 0, hand, self.targets[view]), self.radii[view, stage, None]
            crops = disturbed_crops(frames, targets, radius, stage > 0, self.transforms.strength)
            truth = crops.coordinates(labels[:, None])[:, 0].clamp(-3, 3)
            # A wide crop's answers are drawn to its middle, which the cameras would follow by backing away.
            final = (stage > 0) | (self.hands == 0)
            truth = torch.where(final[:, None, None], truth, truth.detach())
            in_crop = known[:, keypoints:] & (truth[:, keypoints:, :2].abs().amax(-1) < 1)
            shares = torch.cat(
                [wanted, in_crop * VOTER.landmark_weight * keypoints / max(in_crop.shape[1], keypoints)], 1
            )
        votes = self.vote(frames, crops, stage[:, None])
        with full_precision(pictures):
            (coordinates, log_sigma), alone = votes.count(), self.rig.found.sum() == 1
            depth_weight = torch.where(alone, *VOTER.depth_weights)

            def cost(error: Tensor) -> Tensor:
                return penalty(error[..., :2], kind) + depth_weight * penalty(error[..., 2:], kind)

            of_cells = cost((votes.coordinates - truth.detach().mT[..., None]).movedim(1, -1))
            losses = cost(coordinates - truth) + (votes.shares * of_cells).sum(-1)
            losses = losses + torch.where(alone, *VOTER.heat_weights) * votes.heat_loss(truth[..., :2].detach())
            losses = losses + 0.03 * laplace((coordinates - truth).detach(), log_sigma)
            loss = (losses * shares * torch.where(final, 1.0, 0.5)[:, None]).sum() / wanted.numel()
            # For the training error, other views would have told the depth.
            shown = torch.cat([coordinates[..., :2], torch.where(alone, coordinates, truth)[..., 2:]], -1)
            points = crops.points(shown[:, None, :keypoints])[:, 0]
            return Losses(loss, torch.where((wanted * final[:, None] > 0)[..., None], points, torch.nan))
