"""The model for robots with few distinct poses, top to bottom. Shapes: B samples, V views, K keypoints, N crops.

1. A virtual camera looks at the whole workspace in each view. Every cell of its crop votes for where each keypoint is,
   in depth too, so a keypoint that is hidden or out of view follows from what can be seen of the robot.
2. If the hand is small in that crop, the same network votes again in a crop about where the views together put it.
3. The views' results are triangulated, each weighted by its own sigma.

Nothing is learned of where the robot usually is, so what was learned in one place holds in all others.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from torch import Tensor, nn
from torch.nn import functional as F

from digitus.keypoints.geometry.sampling import as_planes
from digitus.keypoints.geometry.triangulation import distances, triangulate
from digitus.keypoints.geometry.warps import grid, lift
from digitus.keypoints.models.layers import Head, conv, full_precision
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
from digitus.keypoints.models.transforms import Transforms, noise, recolour
from digitus.keypoints.models.trunks import TrunkConfig, build_trunk, frozen_resnet
from digitus.keypoints.models.virtual_cameras import Crops, Frames, RealCameras, unit

FEATURES = 128
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406, 0.0), (0.229, 0.224, 0.225, 1.0)


@dataclass(frozen=True)
class VoterArchitecture:
    trunk: TrunkConfig | None  # None for a pretrained ResNet-18 whose first stage is frozen
    hands: tuple[tuple[int, ...], ...]  # keypoints that stay together, and get a close crop; none if it is no closer
    placements: int  # the most that any view's camera has
    depth: bool  # whether any view's depth fits its camera
    links: tuple[str, ...] = ()  # whose origins follow the keypoints in training's labels


@dataclass(frozen=True)
class VoterConfig:
    roll: float = 0.25  # radians; these three are the most by which training disturbs a crop
    shift: float = 0.2  # radii
    zoom: float = 0.15  # of the distance, in logs
    wide_share: float = 0.3  # of a batch's crops show the whole workspace, if the others are close
    depth_dropout: float = 0.1  # how often a crop's depth is hidden, so that its loss is survived
    workspace_margin: float = 1.15  # on the radius that holds the keypoints
    hand_margin: float = 1.3
    least_pixels: float = 0.75  # of the picture, to one of a close crop: closer still would show nothing new
    worth_a_crop: float = 0.7  # the largest radius of a hand, against the workspace's
    depth_weights: tuple[float, float] = 0.75, 0.25  # in the loss: of a lone view, and of one among others
    landmark_weight: float = 0.5  # of all links' origins in the loss, against all keypoints
    leash: float = 3.0  # sigmas by which other views may draw a close crop aside, so that a faulty one cannot blind it
    dissent: float = 0.15  # the share of the variance between a crop's cells that is added to that of their mean
    worth_it_alone: float = 0.35  # for a lone camera without depth, to which the surroundings tell the distance
    least_context: float = 0.2  # the smallest radius of a close crop, against the workspace's
    apart: float = 0.8  # keypoints that get further than this many workspace radii from all of a hand are another


VOTER = VoterConfig()


@dataclass(frozen=True)
class Votes:
    """What each of a crop's C cells says of each keypoint."""

    log_shares: Tensor  # (N, K, C), which sum to 1 over the cells
    coordinates: Tensor  # (N, 3, K, C)
    log_sigmas: Tensor  # (N, 2, K, C): sideways, and in depth
    features: Tensor  # (N, channels, C)

    def count(self) -> tuple[Tensor, Tensor]:
        """Return the mean coordinates (N, K, 3), and the logs of their sigmas (N, K, 3)."""
        shares = self.shares[:, None]
        log_sigma = (self.log_sigmas * shares.detach()).sum(-1).mT - 3
        return (self.coordinates * shares).sum(-1).mT, torch.cat([log_sigma[..., :1], log_sigma], -1)

    def widened(self) -> tuple[Tensor, Tensor]:
        """Return `count`, with sigmas that allow for cells which disagree, as they do on what training never showed."""
        mean, log_sigma = self.count()
        between = ((self.coordinates - mean.mT[..., None]).square() * self.shares[:, None]).sum(-1).mT
        return mean, 0.5 * ((2 * log_sigma).exp() + VOTER.dissent * between).log()

    @property
    def shares(self) -> Tensor:
        return self.log_shares.clamp(min=-30).exp()  # denormal numbers would slow every product


class VotingNetwork(nn.Module):
    """One network for all views and both kinds of crop."""

    def __init__(self, kinds: int, keypoints: int, architecture: VoterArchitecture, pretrained: bool) -> None:
        super().__init__()
        own, self.keypoints = architecture.trunk, keypoints
        trunk = build_trunk(own, False) if own else frozen_resnet(architecture.depth, pretrained)
        self.stem, self.deep = trunk.stem, trunk.deep
        self.kind = nn.Parameter(torch.zeros(kinds, trunk.middle))  # tells which view, and which of its crops
        self.back, self.context = conv(trunk.coarse, trunk.middle, 1), Head(trunk.coarse, trunk.middle)
        self.merge = conv(trunk.middle, FEATURES, 3 if own else 1)
        self.head = Head(FEATURES, 6 * (keypoints + len(architecture.links)))
        nn.init.normal_(self.head.weight, std=0.05 / FEATURES**0.5)

    def forward(self, images: Tensor, kinds: Tensor) -> Votes:
        middle = self.stem(images)
        coarse = self.deep(middle + self.kind[kinds][..., None, None].to(middle.dtype))
        back = F.interpolate(self.back(coarse), scale_factor=2.0, mode="bilinear")
        features = self.merge(middle + back + self.context(coarse.mean((2, 3)))[..., None, None])
        with full_precision(images):
            places, features = grid(*features.shape[2:], images.device), features.flatten(2).float()
            said = (self.head.weight @ features + self.head.bias[:, None]).unflatten(1, (6, -1))
            said = said if self.training else said[:, :, : self.keypoints]
            logits, offsets, log_sigmas = said.split_with_sizes([1, 3, 2], 1)
            coordinates = 0.5 * offsets + F.pad(places.T, (0, 0, 0, 1))[:, None]
            return Votes((3 * logits[:, 0]).log_softmax(-1), coordinates, log_sigmas, features)


class Voter(Network):
    targets: Tensor
    radii: Tensor
    members: Tensor

    def __init__(
        self, rig: Rig, transforms: Transforms, keypoints: int, architecture: VoterArchitecture, pretrained: bool
    ) -> None:
        super().__init__(rig, transforms)
        views, self.hands, self.reads_depth = len(rig.sizes), len(architecture.hands), architecture.depth
        self.cameras = RealCameras(rig.sizes, architecture.placements)
        self.network = VotingNetwork(views * (1 + self.hands), keypoints, architecture, pretrained)
        self.register_buffer("targets", torch.zeros(views, 3))  # of the wide crops
        self.register_buffer(
            "radii", torch.ones(views, 1 + self.hands)
        )  # of each view's wide crop, then its close ones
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
            planes = torch.cat([disturbed(colour / 255) if self.training else colour / 255, depth], 1)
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
        if self.hands:
            shares = self.members[1:] / self.members[1:].sum(1, keepdim=True)
            seen, features = look(shares @ aimed(aim, self.agreed(seen, present)).flatten(0, 1), 1, 1 + self.hands)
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
            frames = self.cameras.frames(as_planes(pictures[rows, view, None]), motion[rows, view], view)
            close = (rows + torch.rand((), device=rows.device)) / len(rows) > VOTER.wide_share
            stage = close * torch.randint_like(view, 1, 1 + self.hands) if self.hands else 0 * view
            keypoints, known = self.members.shape[1], labels[..., 0].isfinite() * usable[rows, view, None]
            wanted, labels = self.members[stage] * known[:, :keypoints], labels.nan_to_num()  # (B, K)
            crops = self.disturbed_crops(frames, stage, labels[:, :keypoints], wanted)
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
            losses = losses + 0.03 * laplace((coordinates - truth).detach(), log_sigma)
            loss = (losses * shares * torch.where(final, 1.0, 0.5)[:, None]).sum() / wanted.numel()
            # For the training error, other views would have told the depth.
            shown = torch.cat([coordinates[..., :2], torch.where(alone, coordinates, truth)[..., 2:]], -1)
            points = crops.points(shown[:, None, :keypoints])[:, 0]
            return Losses(loss, torch.where((wanted * final[:, None] > 0)[..., None], points, torch.nan))

    def disturbed_crops(self, frames: Frames, stage: Tensor, labels: Tensor, wanted: Tensor) -> Crops:
        """Aim near the workspace or the hand. The crops move with the real cameras, which the labels thus refine."""
        radius, strength = self.radii[frames.view, stage][:, None], self.transforms.strength
        with torch.no_grad():
            hand = (wanted[..., None] * labels).sum(1) / wanted.sum(1, keepdim=True).clamp(min=1)
            ahead = torch.where(stage[:, None] > 0, hand, self.targets[frames.view]) - frames.position
            distance = ahead.norm(dim=-1, keepdim=True)
            zoom = (strength * VOTER.zoom * noise(distance) * (8 * radius / distance).clamp(max=1)).exp()
            ahead = unit(ahead + strength * VOTER.shift * radius * noise(ahead)) * distance * zoom
            in_camera = frames.rotation @ ahead[..., None]
        targets = frames.position + (frames.rotation.mT @ in_camera)[..., 0]
        return Crops.at(frames, targets[:, None], radius, strength * VOTER.roll * noise(radius))


def disturbed(colour: Tensor) -> Tensor:
    """Change the saturation, exposure, white balance and black level of pictures (N, 3, P) at random."""
    saturation, light, black, tint = noise(colour[:, 0, 0], 6, 1).split([1, 1, 1, 3], 1)
    grey = colour.mean(1, keepdim=True)
    return grey.lerp(colour, 1 + 0.3 * saturation) * (0.25 * light + 0.06 * tint).exp() + 0.04 * black


@dataclass(frozen=True)
class Layout:
    """Where a voter's crops go."""

    targets: Tensor  # (V, 3)
    radii: Tensor  # (V, 1 + hands)
    hands: tuple[tuple[int, ...], ...]


def lay_out(cameras: RealCameras, found: Tensor, labels: Tensor, motion: Tensor, side: int, depth: bool) -> Layout:
    """Fit the crops to some samples' labels (M, K, 3) and motion (M, V, 3, 3), for the views that are `found` (V,)."""
    views = len(found)
    targets, wide, least = torch.zeros(views, 3), torch.ones(views), torch.ones(views)
    for view in found.nonzero()[:, 0].tolist():
        frames = cameras.frames(labels, motion[:, view], torch.full((len(labels),), view))
        seen = ((labels - frames.position[:, None]) @ frames.rotation.mT)[labels[..., 0].isfinite()].detach()
        lens, distance = cameras.lenses[view], seen.norm(dim=-1).median()
        edges = (torch.tensor([[0.0], [1.0]]) * cameras.sizes[view] - lens[:2, 2]) / lens.diagonal()[:2] * 1.1
        flat = (seen[:, :2] / seen[:, 2:].clamp(min=1e-3)).clamp(*edges.aminmax(dim=0))
        low, high = flat.quantile(torch.tensor([0.005, 0.995]), 0)
        ahead, pixel = unit(lift((low + high) / 2)), distance / lens.diagonal()[:2].abs().mean()
        targets[view] = cameras.positions[view, 0] + distance * ahead @ cameras.rotations[view, 0]
        least[view] = VOTER.least_pixels * side / 2 * pixel
        wide[view] = (high - low).max() / 2 * ahead[2] * distance * VOTER.workspace_margin + 0.4 * least[view]
    hands = find_hands(labels, VOTER.apart * float(wide[found].median()))
    reaches = [(labels[:, hand] - labels[:, hand].nanmean(1, True)).norm(dim=-1).nan_to_num().amax(1) for hand in hands]
    close = torch.stack([VOTER.hand_margin * reach.quantile(0.9) for reach in reaches]).maximum(least[found].mean())
    close = close.maximum(VOTER.least_context * wide[found].mean())
    if close.max() > (VOTER.worth_a_crop if depth or found.sum() > 1 else VOTER.worth_it_alone) * wide[found].mean():
        return Layout(targets, wide[:, None], ())
    return Layout(targets, torch.cat([wide[:, None], close.expand(views, -1)], 1), hands)


def find_hands(labels: Tensor, apart: float) -> tuple[tuple[int, ...], ...]:
    """Group the keypoints, so that each nearly always is within this distance of another in its group."""
    first, second = torch.triu_indices(labels.shape[1], labels.shape[1], 1)
    if not len(first):
        return ((0,),)
    distances = (labels[:, first] - labels[:, second]).norm(dim=-1).nanquantile(0.9, 0).nan_to_num(2 * apart)
    groups = fcluster(linkage(distances.numpy(), "single"), apart, "distance")
    return tuple(tuple(np.flatnonzero(groups == group).tolist()) for group in np.unique(groups))
