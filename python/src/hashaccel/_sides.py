"""Bringing the two sides of a join to one device, and their lists to each other's types."""

from typing import Any, NamedTuple

import numpy as np

from ._device import Device
from ._kinds import KINDS
from ._lists import from_list, numbers_of
from ._native import TYPES, Batch
from ._types import Array, Keys


class Column(NamedTuple):
    """`length` numbers of each key: an array's, which have a `dtype`, or a list's."""

    length: int
    dtype: str | None
    values: Any = ()


def columns_of(batch: Batch) -> list[Column]:
    return [Column(view.row_bytes // TYPES[view.dtype][1], view.dtype) for view in batch.columns]


def agree(left: list[str], right: list[str]) -> bool:
    """Whether each two key types are the same, but that one may have no Arrow unit after it."""
    return len(left) == len(right) and all(
        a in (b, b.split()[0]) or b == a.split()[0] for a, b in zip(left, right, strict=True)
    )


def has_list(keys: Keys) -> bool:
    return any(map(_is_list, keys)) if isinstance(keys, tuple) else _is_list(keys)


def sides(
    left: Keys, right: Keys, left_mask: Array, right_mask: Array, device: Device | str | None
) -> tuple[Batch, Batch]:
    """By default they are on the device of the first array, which a list is not."""
    if KINDS[type(left)] and KINDS[type(right)]:
        first = Batch(left, left_mask, device)
        return first, Batch(right, right_mask, first.device)
    if not has_list(left):
        first = Batch(left, left_mask, device)
        right = typed("right", right, columns_of(first)) if has_list(right) else right
        return first, Batch(right, right_mask, first.device)
    columns = []
    for each in _split(left):
        if _is_list(each):
            columns.append(Column(_length(each), None, each))
        else:
            alone = Batch(each, None, device)
            columns, device = columns + columns_of(alone), alone.device
    if has_list(right):
        right = typed("right", right, [] if _is_empty(left) else columns)
    second = Batch(right, right_mask, device)
    return Batch(typed("left", left, columns_of(second)), left_mask, second.device), second


def typed(name: str, keys: Keys, others: list[Column]) -> Keys:
    """The keys, with each list as an array of the type that the other side has at that place."""
    if others and _is_empty(keys):
        return tuple(_like(name, [], other).reshape(0, other.length) for other in others)
    # The sides may split a key into columns differently.
    places, made = [other for other in others for _ in range(other.length)], []
    for each in _split(keys):
        if _is_list(each):
            each = _like(name, each, places[0] if places else Column(1, None))
        made.append(each)
        del places[: _length(each)]
    return tuple(made) if isinstance(keys, tuple) else made[0]


def _like(name: str, values: Any, other: Column) -> Any:
    if other.dtype:
        return from_list(name, values, other.dtype)
    both = from_list("the join", numbers_of(values) + numbers_of(other.values), None)
    return from_list(name, values, both.dtype.name)


def _split(keys: Keys) -> tuple[Any, ...]:
    return keys if isinstance(keys, tuple) else (keys,)


def _is_list(column: Any) -> bool:
    return KINDS[type(column)] is None


def _is_empty(keys: Keys) -> bool:
    """Such lists say nothing of a key's type or length."""
    return all(_is_list(each) and np.array(each, object).shape == (0,) for each in _split(keys))


def _length(column: Any) -> int:
    if _is_list(column):
        return int(np.prod(np.array(column, object).shape[1:]))
    return sum(each.length for each in columns_of(Batch(column, None, None)))
