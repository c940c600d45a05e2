"""The losses against a large memory, beside the exact ones."""

from functools import cache

import pytest
import torch
from torch.nn.functional import normalize

from dist_reid.algorithms import memory as memory_module
from dist_reid.algorithms import shortlists
from dist_reid.algorithms.memory import CameraProxies, ClusterMemory, memory_state
from dist_reid.config import MemoryConfig
from dist_reid.distributed.world import World
from dist_reid.training.targets import restore_targets, starting_state

ROWS, WIDTH = memory_module.MAX_EXACT_ROWS + 10_000, 384
KINDS = ["clusters", "proxies"]


@cache
def scene():
    """A bank of look-alikes with a falling spectrum, its rows' clusters, and a batch."""
    random = torch.Generator().manual_seed(0)

    def noise(count):
        return torch.randn(count, WIDTH, generator=random) / (torch.arange(WIDTH) + 10).sqrt()

    clusters = torch.randint(ROWS // 5, (ROWS,), generator=random)
    clusters[:300] = 0  # as if seen by hundreds of cameras
    rows = noise(ROWS // 15)[clusters // 3] + 0.7 * noise(ROWS // 5)[clusters] + 0.7 * noise(ROWS)
    labels = torch.cat(
        [torch.tensor([0, 0, ROWS - 1]), torch.randint(ROWS, (13,), generator=random)]
    )
    return normalize(rows), clusters, normalize(rows[labels] + 1.8 * noise(16)), labels


@cache
def large_state():
    return memory_state(scene()[0])


def memory_of(kind, state=None, clusters=None):
    state = {name: part.clone() for name, part in (state or large_state()).items()}
    if kind == "clusters":
        return ClusterMemory(state)
    return CameraProxies(state, scene()[1] if clusters is None else clusters, temperature=0.07)


def loss_and_gradient(memory, embeddings, labels):
    embeddings = embeddings.clone().requires_grad_()
    loss = memory.loss(embeddings, labels)
    return loss.item(), torch.autograd.grad(loss, embeddings)[0]


def assert_near(large, exact, embeddings, labels):
    (loss, gradient), (true_loss, true_gradient) = (
        loss_and_gradient(memory, embeddings, labels) for memory in (large, exact)
    )
    assert true_loss > 1, "the batch is too easy to show anything"
    assert loss == pytest.approx(true_loss, rel=0.005)
    assert ((gradient - true_gradient).norm(dim=1) < 0.05 * true_gradient.norm(dim=1)).all()


@pytest.mark.parametrize("kind", KINDS)
def test_the_loss_and_each_gradient_are_near_the_exact_ones_as_rows_move(kind):
    bank, _, embeddings, labels = scene()
    large, exact = memory_of(kind), memory_of(kind, {"bank": bank})
    assert large.shortlists and not exact.shortlists
    assert_near(large, exact, embeddings, labels)
    for memory in large, exact:  # rows that were far become the hardest rivals
        memory.update(embeddings, torch.arange(16) * 7 + 1001)
    assert_near(large, exact, embeddings, labels)


def test_a_sample_stands_for_the_rows_beyond_the_shortlist():
    bank, _, embeddings, labels = scene()
    large, exact = (
        ClusterMemory(large_state(), temperature=1),
        ClusterMemory({"bank": bank}, temperature=1),
    )
    assert_near(large, exact, embeddings, labels)


@pytest.mark.parametrize("kind", KINDS)
def test_neither_the_rest_of_the_batch_nor_the_blocks_change_an_images_loss(kind, monkeypatch):
    _, _, embeddings, labels = scene()
    memory = memory_of(kind)
    whole = loss_and_gradient(memory, embeddings, labels)[1] * 16
    monkeypatch.setattr(shortlists, "_BLOCK", ROWS // 3 - 1)
    for part in slice(0, 1), slice(1, 16):
        gradient = loss_and_gradient(memory, embeddings[part], labels[part])[1]
        torch.testing.assert_close(gradient * len(gradient), whole[part], atol=1e-4, rtol=0)


@pytest.mark.parametrize("others", [0, 3])
def test_one_cluster_of_nearly_all_proxies_gives_a_finite_loss(others):
    _, _, embeddings, labels = scene()
    memory = memory_of("proxies", clusters=(torch.arange(ROWS) < others).long())
    loss, gradient = loss_and_gradient(memory, embeddings, labels)
    assert 0 < loss < 30 and gradient.isfinite().all()


def test_a_small_memory_is_exact_and_a_large_one_is_half_the_size():
    bank = scene()[0][:, :8]
    small, large = ClusterMemory(bank[: memory_module.MAX_EXACT_ROWS]), ClusterMemory(bank)
    assert small.state().keys() == {"bank"} and small.bank.dtype == torch.float32
    assert large.bank.dtype == large.shortlists.sketch.dtype == torch.float16


def test_restored_targets_go_on_to_the_bit():
    bank, clusters, embeddings, images = scene()
    labels = clusters.unique(return_inverse=True)[1].numpy()
    world, settings = World.alone(torch.device("cpu")), MemoryConfig()
    going = restore_targets(
        starting_state(labels, bank, torch.arange(ROWS).numpy() % 500), settings, world
    )
    going.update(embeddings, images)
    resumed = restore_targets({k: v.clone() for k, v in going.state().items()}, settings, world)
    assert resumed.memories[1].shortlists
    results = []
    for targets in going, resumed:
        targets.update(embeddings.flip(0), images)
        loss = targets.memories[1].loss(embeddings, targets.rows[1, images])
        results.append(targets.state() | {"loss": loss})
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_a_step_reads_no_value_back_from_its_device(kind):
    _, _, embeddings, labels = scene()
    memory = memory_of(kind)
    for name, value in vars(memory).items():  # meta tensors have no values, so reading one raises
        if isinstance(value, torch.Tensor):
            setattr(memory, name, value.to("meta"))
    memory.shortlists = shortlists.Shortlists(*(part.to("meta") for part in memory.shortlists))
    embeddings, labels = embeddings.to("meta").requires_grad_(), labels.to("meta")
    memory.loss(embeddings, labels).backward()
    memory.update(embeddings, labels)
    assert embeddings.grad.shape == embeddings.shape
