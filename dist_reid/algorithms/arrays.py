"""The edge of the public functions: arrays and numbers are checked and converted here, once."""

import math
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from dist_reid.errors import UserError

Array = TypeVar("Array", np.ndarray, Tensor)


def unit_rows(array: Any, name: str, *, allow_empty: bool = False) -> Tensor:
    """A new fp32 tensor of the rows scaled to unit length, on the array's device."""
    rows = _as_floats(array, name)
    if rows.ndim != 2 or rows.shape[1] == 0 or not (len(rows) or allow_empty):
        raise UserError(
            f"{name} must have the shape (rows, width) and not be empty, but its shape is "
            f"{tuple(rows.shape)}."
        )
    lengths = torch.linalg.vector_norm(rows, dim=1, keepdim=True)
    if not ((lengths > 1e-12) & (lengths < 1e12)).all():  # squares underflow or overflow, or worse
        peaks = rows.abs().amax(dim=1, keepdim=True)
        for bad, cause in (~peaks.isfinite(), "holds NaN or infinity"), (peaks == 0, "is all zero"):
            if bad.any():
                raise UserError(
                    f"Row {int(bad.nonzero()[0, 0])} of {name} {cause}, so it has no direction. "
                    f"Remove such rows ({int(bad.sum())} in all), or check what produced them."
                )
        rows = rows / peaks
        lengths = torch.linalg.vector_norm(rows, dim=1, keepdim=True)
    return (rows / lengths).float()


def check_same_width(first: Tensor, second: Tensor, names: str) -> None:
    if first.shape[1] != second.shape[1]:
        raise UserError(
            f"The widths of {names} differ: {first.shape[1]} and {second.shape[1]}. "
            "Embed both with the same model."
        )


def like(result: Tensor | np.ndarray, original: Array) -> Array:  # noqa: UP047 (shared)
    """The result as the kind of array that the caller gave."""
    tensor = torch.as_tensor(result)
    if isinstance(original, Tensor):
        return tensor.to(original.device)
    return tensor.numpy(force=True)


def as_labels(labels: Any, name: str, count: int) -> np.ndarray:
    """Identities or cameras, one a row, as an array of numbers or strings."""
    array = labels.numpy(force=True) if isinstance(labels, Tensor) else np.asarray(labels)
    if array.shape != (count,):
        raise UserError(
            f"{name} must hold one label for each of the {count} rows, but its shape is "
            f"{array.shape}."
        )
    return array.astype(str) if array.dtype == object else array


def check_count(value: Any, name: str, least: int = 1) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise UserError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def check_number(
    value: Any, name: str, *, allow_zero: bool = False, below: float = math.inf
) -> float:
    if not isinstance(value, Real) or not (0 < float(value) < below or (allow_zero and value == 0)):
        lower = "0 or more" if allow_zero else "above 0"
        upper = "finite" if below == math.inf else f"below {below:g}"
        raise UserError(f"{name} must be {lower} and {upper}, not {value!r}.")
    return float(value)


def _as_floats(array: Any, name: str) -> Tensor:
    """Contiguous float32, or float64 if given that, whose range float32 may lack."""
    if not isinstance(array, Tensor):
        try:
            array = np.asarray(array)
        except ValueError as error:
            raise UserError(f"The rows of {name} must all have the same width.") from error
        if array.dtype.kind in "biuf":
            dtype = np.float64 if array.dtype.itemsize > 4 else np.float32
            return torch.from_numpy(np.require(array, dtype, ["C", "A", "W", "E"]))
    elif not array.is_complex():
        return array.detach().to(torch.promote_types(array.dtype, torch.float32)).contiguous()
    raise UserError(f"{name} must hold real numbers, not {array.dtype}.")
