"""NumPy or torch in, the same kind out, for the algorithms that never import torch."""

import sys
from typing import Any

import numpy as np


def _is_tensor(values: Any) -> bool:
    # Whoever holds a tensor has imported torch already.
    return "torch" in sys.modules and isinstance(values, sys.modules["torch"].Tensor)


def without_torch(values: Any) -> Any:
    """A tensor as an array, and anything else as it is."""
    if not _is_tensor(values):
        return values
    return (values.float() if values.dtype == sys.modules["torch"].bfloat16 else values).numpy(
        force=True
    )


def same_kind(result: np.ndarray, given: Any) -> Any:
    """`result` as a tensor on `given`'s device if that is a tensor, and otherwise unchanged."""
    return sys.modules["torch"].from_numpy(result).to(given.device) if _is_tensor(given) else result
