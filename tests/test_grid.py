import pytest

from digitus import InputError, grid

NAMES = ["lr", "batch_size"]


def test_every_combination_is_made_with_the_last_name_changing_fastest():
    combinations = grid.expand(["lr=0.1, 2", "--Batch-Size=8,16"], NAMES)
    assert [grid.describe(x) for x in combinations] == [f"lr={a} batch_size={b}" for a in (0.1, 2) for b in (8, 16)]


def test_a_mapping_keeps_its_types_and_a_repeated_name_adds_values():
    assert grid.expand({"lr": [0.1, 2]}, NAMES) == [{"lr": 0.1}, {"lr": 2}]
    assert grid.expand(["lr=1,2", "lr=2,3"], NAMES) == [{"lr": value} for value in "123"]


@pytest.mark.parametrize(
    ("vary", "cause"),
    [
        (["rate=1"], "Choose from lr, batch_size"),
        (["lr"], "no values"),
        ([], "nothing to compare"),
        ({"lr": range(40), "batch_size": range(40)}, "1,600 combinations"),
    ],
)
def test_a_bad_grid_is_explained(vary, cause):
    with pytest.raises(InputError, match=cause):
        grid.expand(vary, NAMES)
