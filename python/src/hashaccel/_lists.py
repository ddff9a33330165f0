"""Making NumPy arrays of Python's numbers. None of them changes, but for the rounding of floats."""

import math
from typing import Any

import numpy as np

from ._library import InvalidArgument


def from_list(name: str, values: Any, dtype: str | None) -> Any:
    """With no `dtype`, it takes one that holds the numbers."""
    try:
        if dtype is None:
            array = np.array(values)
            # NumPy falls back on these two for integers that it has no one type for.
            if array.dtype.kind not in "fO":
                return array
            dtype = _integer_type(name, numbers_of(values)) or array.dtype.name
        rounds = "float" in dtype
        if rounds:
            with np.errstate(over="ignore"):
                array = np.array(values, dtype)
        else:
            array = np.array(values, dtype)
        if type(values) is int and array.item() == values:
            return array
        given, made = numbers_of(values), array.ravel().tolist()
    except InvalidArgument:
        raise
    except (ValueError, TypeError, OverflowError) as error:
        raise InvalidArgument(f"{name} is not an array of {dtype or 'numbers'}: {error}") from None
    if given != made:
        for number, held in zip(given, made, strict=True):
            if number != held and not (rounds and _is_rounded(number, held)):
                raise InvalidArgument(
                    f"{name} has numbers that are not {dtype}, such as {number!r}"
                )
    return array


def numbers_of(values: Any) -> list[Any]:
    """Each as Python's own, which compare exactly whatever their types. NumPy's do not."""
    numbers: list[Any] = np.array(values, object).ravel().tolist()
    if {*map(type, numbers)} <= {bool, int, float}:
        return numbers
    return [each.item() if getattr(each, "ndim", None) == 0 else each for each in numbers]


def _integer_type(name: str, numbers: list[Any]) -> str | None:
    """None unless all are integers."""
    if not all(isinstance(each, int) for each in numbers):
        return None
    least, most = min(numbers, default=0), max(numbers, default=0)
    if least >= -(2**63) and most < 2**63:
        return "int64"
    if least >= 0 and most < 2**64:
        return "uint64"
    raise InvalidArgument(
        f"{name} has integers from {least} to {most}, which neither int64 nor uint64 holds; pass each as two columns"
    )


def _is_rounded(number: Any, held: float) -> bool:
    return isinstance(number, float) and (math.isfinite(held) or not math.isfinite(number))
