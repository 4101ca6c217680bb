import copy

import pytest
import torch

from digitus.keypoints.models.layers import conv, fold


@pytest.fixture
def block():
    torch.manual_seed(0)
    block = conv(4, 8, 3, 2)
    for tensor in block[1].parameters():
        torch.nn.init.normal_(tensor)
    block(3 * torch.randn(4, 4, 9, 9) + 1)  # moves the running statistics
    return block.eval()


def test_folding_changes_neither_the_answer_nor_what_is_saved(block):
    images, folded = torch.randn(2, 4, 9, 9), copy.deepcopy(block)
    fold(folded)
    torch.testing.assert_close(folded(images), block(images))
    assert folded.folded_weight is not None and folded.state_dict().keys() == block.state_dict().keys()


def test_a_folded_block_still_trains_and_takes_other_weights(block):
    images, other = torch.randn(2, 4, 9, 9), conv(4, 8, 3, 2).eval()
    fold(block)
    block.load_state_dict(other.state_dict())
    torch.testing.assert_close(block(images), other(images))
    fold(block)
    block.train()(images).sum().backward()
    assert block[0].weight.grad.any()
