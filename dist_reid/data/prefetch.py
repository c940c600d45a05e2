"""Loading the next batches while the device works on this one."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

_AHEAD = 4


def prefetched[Key, Loaded](
    load: Callable[[Key], Loaded], keys: Iterable[Key], device: torch.device
) -> Iterator[Loaded]:
    """`load` of each key, in order."""
    if device.type == "cpu":  # a thread would only take a core from the network
        yield from map(load, keys)
        return
    with ThreadPoolExecutor(_AHEAD, initializer=torch.cuda.set_device, initargs=(device,)) as pool:
        pending: deque[Future[Loaded]] = deque()
        for key in keys:
            pending.append(pool.submit(load, key))
            if len(pending) > _AHEAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def staged(array: np.ndarray, device: torch.device) -> Tensor:
    """A tensor in host memory that can be copied to `device` without waiting for it."""
    tensor = torch.from_numpy(array)
    if device.type == "cpu":
        return tensor
    pinned = torch.empty_like(tensor, pin_memory=True)
    np.copyto(pinned.numpy(), array)  # torch's copy would start a thread pool in each loader
    return pinned
