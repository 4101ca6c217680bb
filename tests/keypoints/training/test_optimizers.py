import math

import pytest
import torch
from torch import nn

from digitus.keypoints.models.layers import Head
from digitus.keypoints.models.network import penalty
from digitus.keypoints.models.regressor import Regressor
from digitus.keypoints.models.rig import Rig
from digitus.keypoints.models.transforms import Transforms
from digitus.keypoints.training.optimizers import make_optimizer, set_rates
from digitus.keypoints.training.plan import MOMENTA, RATES, Plan


def optimised(name):
    """A small network, and its optimiser at the default rate."""
    torch.manual_seed(0)
    body = nn.Sequential(nn.Linear(8, 64), nn.SiLU(), Head(64, 3))
    plan = Plan("no", name, RATES[name], MOMENTA.get(name, 0.0), 16, steps=None, checks=1)
    return body, make_optimizer(Regressor(Rig(torch.ones(1, 2)), Transforms(16), [], body), plan)


@pytest.mark.parametrize("loss", ["distance", "l1", "mse"])
@pytest.mark.parametrize("name", RATES)
def test_every_optimiser_learns_at_its_default_rate(name, loss):
    body, optimizer = optimised(name)
    inputs = torch.randn(64, 8)
    wanted = inputs @ torch.randn(8, 3) / 8
    for step in range(150):
        set_rates(optimizer, "linear", step / 150, step)
        optimizer.zero_grad()
        penalty(body(inputs) - wanted, loss).mean().backward()
        optimizer.step()
    assert (body(inputs) - wanted).norm() < 0.5 * wanted.norm()


@pytest.mark.parametrize(
    ("schedule", "shares"),
    [
        ("linear", [0.01, 1, 1, 0.5 / 0.7, 0]),
        ("cosine", [0.01, math.cos(0.05 * math.pi) ** 2, math.cos(0.15 * math.pi) ** 2, 0.5, 0]),
        ("constant", [1] * 5),
    ],
)
def test_a_schedule_gives_each_group_its_share_of_its_peak(schedule, shares):
    _, optimizer = optimised("adam")
    for done, share in zip([0, 0.1, 0.3, 0.5, 1], shares, strict=True):
        set_rates(optimizer, schedule, done, 0)
        assert [group["lr"] / group["peak"] for group in optimizer.param_groups] == pytest.approx([share] * 3)


@pytest.mark.parametrize(("loss", "cost"), [("distance", 1.3), ("mse", 1.69 / 3), ("l1", 1.9 / 3), ("huber", 0.275)])
def test_an_errors_cost(loss, cost):
    assert float(penalty(torch.tensor([0.3, -0.4, 1.2]), loss)) == pytest.approx(cost)
