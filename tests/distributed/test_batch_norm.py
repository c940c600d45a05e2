from copy import deepcopy

import pytest
import torch
from torch import nn

from dist_reid.distributed.batch_norm import GroupedBatchNorm, group_batch_norms
from dist_reid.distributed.world import World

ALONE = World.alone(torch.device("cpu"))


@pytest.mark.parametrize("way", ["forward", "_across_ranks"])
@pytest.mark.parametrize("group_size", [12, 4])
@pytest.mark.parametrize("shape", [(12, 5), (12, 5, 3, 2)])
def test_each_group_is_normalised_as_torch_would(shape, group_size, way):
    torch.manual_seed(0)
    plain = (nn.BatchNorm1d if len(shape) == 2 else nn.BatchNorm2d)(5)
    nn.init.normal_(plain.weight), nn.init.normal_(plain.bias)
    inputs, upstream = (3 + 2 * torch.randn(shape)).requires_grad_(), torch.randn(shape)
    grouped = GroupedBatchNorm(deepcopy(plain), ALONE, group_size, 12)
    copies = [deepcopy(plain) for _ in range(12 // group_size)]
    groups = inputs.split(group_size)

    ours, theirs = getattr(grouped, way)(inputs), torch.cat([plain(group) for group in groups])
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        torch.autograd.grad(ours, [inputs, *grouped.parameters()], upstream),
        torch.autograd.grad(theirs, [inputs, *plain.parameters()], upstream),
    )

    for copy, group in zip(copies, groups, strict=True):
        copy(group)
    for name in "running_mean", "running_var":
        expected = torch.stack([getattr(copy, name) for copy in copies]).mean(dim=0)
        torch.testing.assert_close(getattr(grouped, name), expected)
    plain.load_state_dict(grouped.state_dict())
    torch.testing.assert_close(grouped.eval()(inputs), plain.eval()(inputs))


def test_replacing_keeps_the_state_dict():
    model = nn.Sequential(nn.BatchNorm2d(2), nn.Sequential(nn.BatchNorm1d(2)))
    keys = list(model.state_dict())
    group_batch_norms(model, ALONE, 2, 2)
    assert list(model.state_dict()) == keys
    assert isinstance(model[0], GroupedBatchNorm) and isinstance(model[1][0], GroupedBatchNorm)
