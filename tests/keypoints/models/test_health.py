import torch
from hypothesis import given
from hypothesis import strategies as st

from digitus.keypoints.geometry.warps import lift
from digitus.keypoints.models.health import compare, vote


def observations_of(points):
    """Return three random planes through each view's own points (V, K, 3), each sure to a hundredth."""
    normals = torch.linalg.qr(torch.randn(*points.shape, 3))[0]
    planes = lift(normals)
    planes[..., 3] = -(normals * points[:, :, None]).sum(-1)
    return planes[None], torch.full((1, *points.shape), 0.01).log()


@given(st.integers(2, 8), st.integers(1, 9), st.data())
def test_a_minority_is_outvoted_and_equal_parties_are_disputed(views, keypoints, data):
    torch.manual_seed(views * keypoints)
    wrong = torch.tensor(data.draw(st.permutations(range(views)))) < data.draw(st.integers(0, views // 2))
    points = torch.randn(keypoints, 3) + 0.01 * torch.randn(views, keypoints, 3) + wrong[:, None, None]
    consistency = vote(compare(*observations_of(points)), torch.ones(1, views, dtype=torch.bool))
    tied = 2 * int(wrong.sum()) == views
    assert consistency.outvoted[0].tolist() == (wrong & (not tied)).tolist()
    assert consistency.disputed[0].tolist() == [tied] * views
    torch.testing.assert_close(consistency.points[0], points, atol=1e-4, rtol=0)


def test_a_view_that_is_not_counted_has_no_vote():
    points = torch.zeros(3, 4, 3)
    points[2] = 1
    consistency = vote(compare(*observations_of(points)), torch.tensor([[True, True, False]]))
    assert not (consistency.outvoted | consistency.disputed).any()


def test_one_keypoint_that_a_view_has_missed_is_no_case_against_it():
    points = torch.zeros(3, 4, 3)
    points[2, 0] = 5
    consistency = vote(compare(*observations_of(points)), torch.ones(1, 3, dtype=torch.bool))
    assert not (consistency.outvoted | consistency.disputed).any()
