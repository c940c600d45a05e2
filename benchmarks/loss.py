"""The losses against large memories, beside the ViT-S step that they are part of.

A ratio of 1 to the step means that they double it. They are timed with their gradients and updates.
"""

from functools import partial

from benchmarks.measure import Case
from benchmarks.training import training_steps, warmed

WIDTH, BLOCK = 1920, 20_000
STEPS = {"cpu": (32, 4), "cuda": (256, 100)}  # the batch, and how many are timed


def cases() -> list[Case]:
    memories = [
        ("1,000,000 clusters", 1_000_000, 0, 0, "usual"),
        ("200,000 clusters and 1,000,000 proxies, 6 cameras", 200_000, 1_000_000, 6, "usual"),
        ("40,000 clusters and 1,000,000 proxies, 500 cameras", 40_000, 1_000_000, 500, "usual"),
        ("600,000 clusters and 2,400,000 proxies, 6 cameras", 600_000, 2_400_000, 6, "large"),
    ]
    step = partial(training_steps, "vit_small_patch16_224", (256, 128))
    return [
        Case(
            "loss",
            f"{name}, batches of {STEPS[device][0]}",
            partial(_losses, *counts, device),
            {"a ViT-S step, small memory": partial(step, *STEPS[device], device)}
            | (
                {"exact": partial(_losses, *counts, device, exact=True)} if counts[2] == 500 else {}
            ),
            size,
            device,
        )
        for name, *counts, size in memories
        for device in STEPS
    ]


def _losses(clusters: int, proxies: int, cameras: int, device: str, exact: bool = False):
    import torch

    from dist_reid.algorithms.memory import CameraProxies, ClusterMemory
    from dist_reid.allocator import keep_freed_memory

    keep_freed_memory()  # as the trainer does
    torch.manual_seed(0)
    batch, steps = STEPS[device]
    memories = [ClusterMemory(_state(clusters, device, exact), rule="mean")]
    if proxies:
        owners = torch.arange(proxies, device=device) * clusters // proxies
        owners[:cameras] = 0  # the largest cluster sets the cost
        memories.append(CameraProxies(_state(proxies, device, exact), owners, rule="mean"))

    def epoch(skipped: int) -> float:
        for _ in range(skipped, steps):
            embeddings = torch.randn(batch, WIDTH, device=device, requires_grad=True)
            for memory in memories:
                labels = torch.randint(len(memory.bank), (batch,), device=device)
                loss = memory.loss(embeddings, labels)
                loss.backward()
                memory.update(embeddings, labels)
        return loss.item()

    return warmed(epoch, steps, batch)


def _state(count: int, device: str, exact: bool):
    """Random rows, made a block at a time so that no fp32 copy sets the memory's peak."""
    import torch

    from dist_reid.algorithms.memory import MAX_EXACT_ROWS
    from dist_reid.algorithms.shortlists import Shortlists

    exact = exact or count <= MAX_EXACT_ROWS
    block = torch.nn.functional.normalize(torch.randn(BLOCK, WIDTH, device=device))
    bank = torch.empty(count, WIDTH, dtype=torch.float32 if exact else torch.half, device=device)
    for part in bank.split(BLOCK):
        part.copy_(block.mul_(torch.randn(WIDTH, device=device).sign()))
    if exact:
        return {"bank": bank}
    basis = Shortlists.fit(block).basis
    sketch = torch.cat([(part.float() @ basis).half() for part in bank.split(BLOCK)])
    return {"bank": bank, "basis": basis, "sketch": sketch}
