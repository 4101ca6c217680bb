"""Registering each frame to its view's static background, which undoes a bumped camera.

Frames are never resampled for this. The result is a homography, which whoever samples a frame puts first.
A *motion* is the first eight entries of that homography less the identity, for a picture that spans [-1, 1]².
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from digitus.keypoints.geometry.sampling import as_planes, bilinear
from digitus.keypoints.geometry.warps import constant, dehomogenised, grid, lift, whole_picture

SPOTS = 1024  # background points that are matched, at each level
SEARCH = 0.12  # the largest shift that is looked for, as a share of the picture's longer side
CLIP = 0.1  # of a texture's residual: whatever covers a spot has a bounded say
STATIC_MATCH = 0.7  # a background that usually correlates less than this with its template is not static
LOST_MATCH = 0.3  # a frame that correlates less than this does not show the background, and is left as it is
MOVING_COST = 2  # of match, for a shift of half the picture: of two sessions with one scene, the nearer is meant
SLACK = 1e-3  # by which a motion is expected to differ from a turn
EDGE = 3  # of a texture's pixels, where the blur is one-sided, so that a spot looks different once it has moved inwards
USUAL_FOCAL = 2.5  # in half heights of the picture


class Level(nn.Module):
    """The background's texture at one resolution, and the Gauss-Newton step towards it."""

    blur_down: Tensor
    blur_across: Tensor
    spots: Tensor
    values: Tensor
    weights: Tensor
    solver: Tensor
    keep: Tensor

    def __init__(self, sizes: Tensor, shrink: int, band: tuple[float, float], steps: int, rejecting: int) -> None:
        super().__init__()
        self.steps, self.rejecting = steps, rejecting  # the last `rejecting` steps ignore spots that are covered
        views, count = len(sizes), min(SPOTS, int((sizes.amax(0) // 8 * 8 // shrink).prod()))
        self.extent = sizes.minimum(sizes.amax(0) // 8 * 8) / shrink  # of each view's own part of a texture
        difference = torch.tensor([1.0, -1.0]).view(2, 1, 1, 1)
        # The narrow blur and the wide lie side by side, so that two products make both and take their difference.
        across = blurs(sizes[:, 0], shrink, band).permute(1, 3, 0, 2).flatten(2)  # (V, in, 2 × out)
        down = (blurs(sizes[:, 1], shrink, band) * difference).permute(1, 2, 3, 0).flatten(2)  # (V, out, in × 2)
        self.register_buffer("blur_across", across, persistent=False)
        self.register_buffer("blur_down", down, persistent=False)
        self.register_buffer("spots", torch.zeros(views, count, 2))
        self.register_buffer("values", torch.zeros(views, count))
        self.register_buffer("weights", torch.zeros(views, count))
        self.register_buffer("solver", torch.zeros(views, count, 8))
        self.register_buffer("keep", torch.zeros(views, 8, 8))

    def texture(self, grey: Tensor) -> Tensor:
        """Keep one band of frequencies of log brightness (B, V, h, w), which lighting hardly changes."""
        return self.blur_down @ (grey @ self.blur_across).view(*grey.shape[:2], 2 * grey.shape[2], -1)

    def align(self, texture: Tensor, motion: Tensor) -> tuple[Tensor, Tensor]:
        """Improve the motion (B, V, 8). Also return the texture at the spots (B, V, P), as the last step saw it."""
        spots, motion = lift(self.spots.mT, -2), motion.unsqueeze(2)  # (V, 3, P) and (B, V, 1, 8)
        values, quarter_weights = self.values.unsqueeze(1), self.weights.unsqueeze(1) / 4
        for remaining in range(self.steps, 0, -1):
            where = dehomogenised(homography(motion).squeeze(2) @ spots, -2)
            inside = (20 - 20 * where.abs().amax(-2, keepdim=True)).clamp(0, 1)  # a spot that leaves fades out
            seen = look(texture, where)
            residual = (seen - values) * inside
            if remaining > self.rejecting:
                residual = residual.clamp(-CLIP, CLIP)
            else:
                residual = residual / (1 + quarter_weights * residual * residual)
            motion = motion @ self.keep - residual @ self.solver
        return motion.squeeze(2), seen.squeeze(2)

    def match(self, seen: Tensor) -> Tensor:
        """Return how well what frames show at the spots (B, V, P) correlates with the background, (B, V)."""
        weighted = self.weights * seen
        power = (weighted * seen).sum(-1) * (self.weights * self.values * self.values).sum(-1)
        return (weighted * self.values).sum(-1) / (power + 1e-12).sqrt()

    def fit(self, template: Tensor, variance: Tensor, prior: Tensor) -> Tensor:
        """Choose the sharpest and steadiest spots of a template (V, h, w), whose frames vary by `variance`.

        `prior` (V, 8, 8) is the covariance of motions. Returns the covariance of an estimate's error.
        """
        height, width = template.shape[1:]
        slope = torch.stack(torch.gradient(template, spacing=[2 / width, 2 / height], dim=[2, 1]), -1).flatten(1, 2)
        weights = 1 / (variance.flatten(1) + 3e-5)
        places = (grid(height, width) + 1) * torch.tensor([width, height]) / 2
        weights = weights * torch.where(((places > EDGE) & (places < self.extent[:, None] - EDGE)).all(-1), 1, 1e-3)
        best = (slope.square().sum(-1) * weights).topk(self.spots.shape[1]).indices  # (V, P)
        self.spots = grid(height, width)[best]
        self.values, self.weights = template.flatten(1).gather(1, best), weights.gather(1, best)
        slope = slope.take_along_dim(best[..., None], 1)
        along_rows = torch.cat([slope, -(slope * self.spots).sum(-1, keepdim=True)], -1)
        jacobian = (along_rows[..., None] * lift(self.spots)[..., None, :]).flatten(2)[..., :8].double()
        weighted = jacobian * self.weights[..., None] / 10  # about ten neighbouring spots share their noise
        information = weighted.mT @ jacobian
        covariance = (information + prior.inverse()).inverse()
        self.solver, self.keep = (weighted @ covariance).float(), (information @ covariance).float()
        return covariance


class Stabiliser(nn.Module):
    """Finds the homography from each view's usual pixels to those of a frame.

    A camera that was set up anew between sessions has a background for each, since no homography undoes a change of
    position. The `later` ones are stabilisers too. A frame goes by the background that it matches best.
    """

    enabled: Tensor
    pattern: Tensor
    frame: Tensor
    unframe: Tensor
    shifts: Tensor
    colours: Tensor
    pairs: Tensor
    offsets: Tensor

    def __init__(self, sizes: Tensor, sessions: int = 1) -> None:
        super().__init__()
        self.later = nn.ModuleList(Stabiliser(sizes) for _ in range(sessions - 1))
        if (
            self.later
        ):  # (sessions, V, 3, 3) from the usual pixels of the robot to each session's; 0 for no such session
            self.register_buffer("offsets", torch.zeros(sessions, len(sizes), 3, 3))
        self.coarse = Level(sizes, shrink=4, band=(0.8, 2.5), steps=3, rejecting=0)
        self.fine = Level(sizes, shrink=2, band=(0.6, 1.3), steps=4, rejecting=3)
        canvas = sizes.amax(0) // 8 * 8
        self.width, self.height = map(int, canvas)
        self.reach = max(1, round(SEARCH * max(self.width, self.height) / 8))
        side = 2 * self.reach + 1
        shifts = F.pad((grid(side, side) * side * 8 / canvas)[..., None], (2, 0)).flatten(1)
        self.register_buffer("shifts", F.pad(shifts, (0, 2)), persistent=False)  # the motions that are tried
        self.register_buffer("frame", whole_picture(canvas), persistent=False)
        self.register_buffer("unframe", self.frame.inverse(), persistent=False)
        self.register_buffer("colours", torch.tensor([1.0, 1.0, 1.0, 0.0]), persistent=False)
        self.register_buffer("pairs", torch.eye(4).repeat_interleave(2, 0) / 12, persistent=False)  # of columns
        self.register_buffer("enabled", torch.zeros(len(sizes), dtype=torch.bool))
        self.register_buffer("pattern", torch.zeros(len(sizes), self.height // 8, self.width // 8))

    def forward(self, pictures: Tensor, gain: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return homographies (B, V, 3, 3) for pictures (B, V, H, W, 4), and how well each shows its background.

        `gain` (B, V) brightens pictures that are darker than those of training.
        """
        textures = self.textures(pictures, gain)
        if not self.later:
            return self.follow(*textures)[:2]
        motion, match, fit = map(torch.stack, zip(*(one.follow(*textures) for one in self.sessions()), strict=True))
        best = (fit + 4 * self.offsets[:, None, :, 2, 2]).argmax(0)
        chosen = torch.arange(len(fit), device=fit.device)[:, None, None] == best
        return (motion @ self.offsets[:, None] * chosen[..., None, None]).sum(0), (match * chosen).sum(0)

    def sessions(self) -> list[Stabiliser]:
        return [self, *(one for one in self.later if isinstance(one, Stabiliser))]

    def follow(self, coarse: Tensor, fine: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the homographies and the match against this background, and that match less a cost for moving."""
        motion, match = self.register(coarse, fine)
        motion = motion * (self.enabled & (match > LOST_MATCH))[..., None]
        fit = match - MOVING_COST * (motion[..., 2].abs() + motion[..., 5].abs())
        return self.frame @ homography(motion) @ self.unframe, match * self.enabled, fit

    def textures(self, pictures: Tensor, gain: Tensor | None = None) -> tuple[Tensor, Tensor]:
        planes = as_planes(pictures)
        colours = self.colours.expand(len(planes), 1, 4) if gain is None else self.colours * gain.reshape(-1, 1, 1)
        summed = (colours @ planes.flatten(2)).view(-1, *planes.shape[2:])
        rows = summed[:, 0 : self.height : 2, : self.width] + summed[:, 1 : self.height : 2, : self.width]
        grey = (rows.reshape(-1, 8) @ self.pairs + 24).log().view(*pictures.shape[:2], self.height // 2, -1)
        return self.coarse.texture(grey), self.fine.texture(grey)

    def register(self, coarse: Tensor, fine: Tensor) -> tuple[Tensor, Tensor]:
        """Try every shift at low resolution, then refine the best one at both levels."""
        small = F.avg_pool2d(coarse.clamp(-CLIP, CLIP), 2)
        best = correlations(small, self.pattern, self.reach).flatten(2).argmax(-1)
        motion, seen = self.fine.align(fine, self.coarse.align(coarse, self.shifts[best])[0])
        return motion, self.fine.match(seen)

    def fit(self, pictures: Tensor, present: Tensor, labels: Tensor) -> None:
        """Learn the backgrounds from some training frames, and which views have one that is static."""
        coarse, fine, absent = self.study(pictures, present)
        unusual = (coarse - (coarse + absent).nanmedian(0).values).abs() + absent
        typical = unusual.mean((2, 3)).nan_to_num(torch.inf).argmin(0), torch.arange(pictures.shape[1])
        usual = torch.tensor([USUAL_FOCAL * self.height / self.width, USUAL_FOCAL])
        prior = turning(centred(usual), SLACK)
        for level, texture in ((self.coarse, coarse), (self.fine, fine)):  # a median of bumped frames is a blur
            level.fit(texture[typical], torch.full_like(texture[0], 0.01), prior)
        self.pattern = F.avg_pool2d(coarse[typical].clamp(-CLIP, CLIP), 2)

        def improve(motion: Tensor, fine_prior: Tensor) -> Tensor:
            template, spread = background(coarse, motion, absent)
            self.coarse.fit(template, spread, prior)
            self.pattern = F.avg_pool2d(template.clamp(-CLIP, CLIP) / (spread + 1e-3), 2)
            return self.fine.fit(*background(fine, motion, absent), fine_prior)

        for slack in (1e-3, 1e-2, 5e-2):
            noise = improve(self.register(coarse, fine)[0], turning(centred(usual), slack))
        motion, match = self.register(coarse, fine)
        focal = focal_lengths(motion * (present & (match > STATIC_MATCH))[..., None], noise, usual)
        improve(motion, turning(centred(focal), SLACK))
        for view, rows in enumerate(present.T):
            static = bool(rows.any()) and match[rows, view].median() > STATIC_MATCH
            self.enabled[view] = static and not follows(motion[rows, view], labels[rows])

    def learn_lenses(self, pictures: Tensor, present: Tensor, lenses: Tensor) -> None:
        """Expect the turns of these intrinsics (V, 3, 3), in pixels. A view whose are NaN stays as it is."""
        coarse, fine, absent = self.study(pictures, present)
        known, before = lenses.isfinite().all((1, 2)), dict(self.fine.named_buffers())
        lenses = self.unframe @ torch.where(known[:, None, None], lenses, self.frame)
        self.fine.fit(*background(fine, self.register(coarse, fine)[0], absent), turning(lenses, SLACK))
        for name, values in self.fine.named_buffers():
            values[~known] = before[name][~known]

    def study(self, pictures: Tensor, present: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the two textures of many pictures, and a term that is NaN for those that are absent, and else 0."""
        coarse, fine = map(torch.cat, zip(*map(self.textures, pictures.split(8)), strict=True))
        return coarse, fine, torch.where(present, 0, torch.nan)[..., None, None]


def camera_motion(stabiliser: Stabiliser | None, pictures: Tensor, gain: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Return each picture's motion (B, V, 3, 3) and its match with the background (B, V), which need a stabiliser."""
    if stabiliser is None:
        still = torch.eye(3, device=pictures.device).expand(*pictures.shape[:2], 3, 3)
        return still, torch.zeros_like(still[..., 0, 0])
    return stabiliser.forward(pictures, gain)


def correlations(textures: Tensor, patterns: Tensor, reach: int) -> Tensor:
    """Return the products of textures (B, V, h, w) and patterns (V, h, w) at each shift, (B, V, down, across).

    The texture is shifted down and the pattern across, so it is one matrix product. As a convolution with a kernel of
    this size, it takes five times as long.
    """
    height, width = patterns.shape[1:]
    shifts = torch.arange(2 * reach + 1, device=patterns.device)[:, None]
    rows = (shifts + torch.arange(height, device=patterns.device)).flatten()
    lowered = F.pad(textures, (0, 0, reach, reach)).index_select(2, rows).view(*textures.shape[:2], len(shifts), -1)
    aside = F.pad(patterns, (reach, reach)).unfold(2, width, 1).flip(2)  # (V, h, across, w)
    return lowered @ aside.mT.flatten(1, 2)


def homography(motion: Tensor) -> Tensor:
    return F.pad(motion, (0, 1)).unflatten(-1, (3, 3)) + torch.eye(3, device=motion.device)


def look(texture: Tensor, where: Tensor) -> Tensor:
    """Return textures (B, V, h, w) at their own spots (B, V, 2, P), as (B, V, 1, P). The edge repeats."""
    batch, views, height, width = texture.shape
    where = where.clamp(*outer_centres(height, width, texture.device))
    return bilinear(texture.reshape(-1, 1, height, width), where.reshape(batch * views, 1, 2, -1)).view(
        batch, views, 1, -1
    )


@constant
def outer_centres(height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    last = torch.tensor([[1 - 1 / width], [1 - 1 / height]], device=device)
    return -last, last


def background(textures: Tensor, motion: Tensor, absent: Tensor) -> tuple[Tensor, Tensor]:
    """Return the median of the aligned textures (V, h, w), and how much they vary near each pixel."""
    where = dehomogenised(homography(motion) @ lift(grid(*textures.shape[2:]).T, -2), -2)
    aligned = look(textures, where).view_as(textures) + absent
    template = aligned.nanmedian(0).values.nan_to_num()
    return template, F.max_pool2d((aligned - template).square().nanmean(0).nan_to_num(1), 3, 1, 1)


def centred(focal: Tensor) -> Tensor:
    return lift(focal).diag_embed()


def turning(lens: Tensor, slack: float) -> Tensor:
    """Return the covariance (..., 8, 8) of the motions of a camera with these intrinsics (..., 3, 3) that turns.

    Three angles stand for eight numbers, which keeps the estimate true far from the little background that there is.
    """
    lens, eye = lens.double().unsqueeze(-3), torch.eye(3, dtype=torch.float64)
    turns = lens @ torch.linalg.cross(eye[None], eye[:, None]) @ lens.inverse()
    turns = (turns - turns[..., 2:, 2:] * eye).flatten(-2)[..., :8]
    return 0.1**2 * turns.mT @ turns + slack**2 * torch.eye(8)


def focal_lengths(motion: Tensor, noise: Tensor, usual: Tensor) -> Tensor:
    """Return the focal lengths (V, 2) under which motions (N, V, 8) look most like turns; without turns, the usual."""
    change = grid(41, 41).double()  # of the focal length and of the pixels' shape, in logs
    candidates = usual * (change @ torch.tensor([[1.2, 1.2], [0.6, 0]]).double()).exp()
    scatter = torch.einsum("nvi,nvj->vij", motion, motion).double() / len(motion)
    precision = (turning(centred(candidates), slack=3e-4)[:, None] + noise).inverse()  # (candidates, V, 8, 8)
    misfit = (precision * scatter).sum((2, 3)) + 0.1 * change.square().sum(1, keepdim=True)
    return candidates[misfit.argmin(0)]


def follows(motion: Tensor, labels: Tensor) -> bool:
    """Tell whether a picture's motion (N, 8) goes with the labels (N, K, 3). Then it is the signal, not a bump."""
    centres = (labels - labels.nanmean(0)).nan_to_num().mean(1)
    motion = motion - motion.mean(0)
    explained = centres @ torch.linalg.pinv(centres) @ motion
    return bool(explained.square().sum() > 0.7 * motion.square().sum())


def blurs(lengths: Tensor, shrink: int, band: tuple[float, float]) -> Tensor:
    """Return the matrices (2, V, out, in) that blur one axis of a half-size picture, narrowly and widely."""
    canvas = int(lengths.max()) // 8 * 8
    source, target = (torch.arange(canvas // 2) + 0.5) * 2, (torch.arange(canvas // shrink) + 0.5) * shrink
    gap = torch.minimum(target, lengths[:, None] - 1)[..., None] - source
    logits = -0.5 * (gap / (shrink * torch.tensor(band).view(2, 1, 1, 1))).square()
    weights = logits.masked_fill(source > lengths[:, None, None] - 1, -torch.inf).softmax(-1)
    return weights * (weights > 1e-6)  # denormal numbers would slow every product
