"""The simulation keeps CUDA's rules: otherwise the tests that run on it could not fail."""

import pytest
from support.simulated_gpu import jobs

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("x + torch.ones(3)", "same device"),
        ("x + x.to('cuda:1')", "same device"),
        ("torch.ones(3)[x.long()]", "same device"),
        ("torch.cat([x, x.cpu()])", "same device"),
        ("torch.rand(3, device='cuda', generator=torch.Generator())", "generator"),
        ("x.numpy()", "can't convert cuda:0"),
    ],
)
def test_devices_may_not_mix(simulated, expression, message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        simulated(jobs.waits_of, expression)


@pytest.mark.parametrize(
    ("expression", "waits"),
    [
        ("x.sum().item()", 1),
        ("x.tolist()", 1),
        ("x[x > 0]", 1),
        ("torch.ones(3).to('cuda')", 1),
        ("torch.ones(3).to('cuda', non_blocking=True) * torch.tensor(2) + x", 0),
    ],
)
def test_waits_are_seen(simulated, expression, waits):
    assert simulated(jobs.waits_of, expression) == waits
