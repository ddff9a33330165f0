"""Masks, and their plans."""

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _abi as abi
from ._call import TensorCall
from ._device import Device
from ._library import InvalidArgument, Owner, check, choice, integer, lib
from ._native import Handle, sized
from ._types import Array

_CORNERS = {"top_left": abi.OFFSET_TOP_LEFT, "bottom_right": abi.OFFSET_BOTTOM_RIGHT}


@dataclass(frozen=True, kw_only=True, eq=False)
class Mask:
    """Keeps query i and key j when all of its given parts do.

    Dense parts broadcast from [batch, heads or KV heads, queries, keys]. Integers are int32 or int64.
    """

    causal: bool = False
    """j <= i + offset."""
    offset: Any = None
    """One of "top_left" and "bottom_right", a number, or an array with one per batch entry."""
    window: tuple[int | None, int | None] | None = None
    """(left, right): i + offset - left <= j <= i + offset + right. None leaves a side open."""
    q_lengths: Array = None
    kv_lengths: Array = None
    segments: tuple[Array, Array] | None = None
    """The queries' and the keys' ids, which must be equal and not negative."""
    spans: tuple[Array, Array] | None = None
    """(start, end): start[j] <= i < end[j]."""
    keep: Array = None
    """Dense booleans."""
    keep_bits: Array = None
    """The same as uint8, eight keys to a byte, lowest first."""
    key_starts: Array = None
    """For each entry, the key at which `keep` and `keep_bits` begin. They keep all before it."""
    blocks: tuple[Array, tuple[int, int]] | None = None
    """A boolean for each block, and the queries and keys of one."""
    top_k: int | None = None
    """Of the keys that the other parts keep, so many with the largest bias."""
    top_k_bias: Array = None
    """What `top_k` chooses by, in place of the call's bias. It is not added to the scores."""
    packed_queries: tuple[Array, int] | None = None
    """(cu_seqlens, the longest): the batch's sequences lie end to end in one entry."""
    packed_keys: tuple[Array, int] | None = None

    def plan(
        self,
        q: Array,
        k: Array,
        bias: Array = None,
        *,
        paged_keys: int | None = None,
        max_batch: int = 0,
        max_queries: int = 0,
        max_keys: int = 0,
        device: Device | str | None = None,
    ) -> "Plan":
        """Compiles it for calls with the shapes of `q` and `k`. `bias` is for `top_k`.

        For K in pages, give the call's `paged_keys`. The maxima leave room for `Plan.update`.
        """
        call = TensorCall(q, device)
        raw, options = self._planned(call, q, k, bias, paged_keys)
        options.max_batch = integer("max_batch", max_batch)
        options.max_queries = integer("max_queries", max_queries)
        options.max_keys = integer("max_keys", max_keys)
        return Plan(
            call, call.create(lib.plan_create, lib.plan_destroy, raw, options), raw, options
        )

    def _planned(
        self, call: TensorCall, q: Array, k: Array, bias: Array, paged_keys: int | None
    ) -> tuple[abi.mask, abi.plan_options]:
        options = sized(abi.plan_options)
        options.batch, options.heads, options.queries, _ = four_axes(shape_of(call.tensor("q", q)))
        _, options.kv_heads, keys, _ = four_axes(shape_of(call.tensor("k", k)))
        options.keys = keys if paged_keys is None else integer("paged_keys", paged_keys)
        raw = self._raw(call, bias)
        if raw.q_starts.rank:
            options.batch = max(shape_of(raw.q_starts)[-1] - 1, 0)
        return raw, options

    def _raw(self, call: TensorCall, bias: Array) -> abi.mask:
        raw = sized(abi.mask)
        raw.flags = bool(self.causal) * abi.MASK_CAUSAL
        left, right = _pair("window", self.window)
        if left is not None:
            raw.flags |= abi.MASK_WINDOW_LEFT
            raw.window_left = integer("the window's left side", left)
        if right is not None:
            raw.flags |= abi.MASK_WINDOW_RIGHT
            raw.window_right = integer("the window's right side", right)
        if isinstance(self.offset, str):
            raw.offset_kind = choice("offset", self.offset, _CORNERS)
        elif isinstance(self.offset, int | np.integer):
            raw.offset_kind = abi.OFFSET_NUMBER
            raw.offset = integer("offset", self.offset, -(2**63), 2**63 - 1)
        elif self.offset is not None:
            raw.offset_kind = abi.OFFSET_PER_ENTRY
            raw.offsets = call.tensor("offset", self.offset, "int64")
        if self.top_k is not None:
            raw.flags, raw.top_k = raw.flags | abi.MASK_TOP_K, integer("top_k", self.top_k)

        q_ids, kv_ids = _pair("segments", self.segments)
        starts, ends = _pair("spans", self.spans)
        q_starts, longest_queries = _pair("packed_queries", self.packed_queries)
        kv_starts, longest_keys = _pair("packed_keys", self.packed_keys)
        blocks, block_size = _pair("blocks", self.blocks)
        raw.longest_queries = integer("the longest of packed_queries", longest_queries or 0)
        raw.longest_keys = integer("the longest of packed_keys", longest_keys or 0)
        raw.block_queries, raw.block_keys = (
            integer("a block's size", size or 0) for size in _pair("a block's size", block_size)
        )
        by = bias if self.top_k is not None and self.top_k_bias is None else self.top_k_bias
        for name, array, dtype in (
            ("q_lengths", self.q_lengths, "int64"),
            ("kv_lengths", self.kv_lengths, "int64"),
            ("q_starts", q_starts, "int64"),
            ("kv_starts", kv_starts, "int64"),
            ("q_segments", q_ids, "int64"),
            ("kv_segments", kv_ids, "int64"),
            ("span_starts", starts, "int64"),
            ("span_ends", ends, "int64"),
            ("key_starts", self.key_starts, "int64"),
            ("keep", self.keep, "bool"),
            ("keep_bits", self.keep_bits, "uint8"),
            ("blocks", blocks, "bool"),
            ("top_k_bias", by, "float32"),
        ):
            if array is not None:
                setattr(raw, name, call.tensor(name, array, dtype))
        return raw


def _pair(name: str, given: Any) -> tuple[Any, Any]:
    if given is None:
        return None, None
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise InvalidArgument(f"{name} is a {type(given).__name__}; pass a pair")
    return given[0], given[1]


def shape_of(tensor: abi.tensor) -> tuple[int, ...]:
    return tuple(tensor.shape[: tensor.rank])


def four_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (1, 1, 1, 1, *shape)[-4:]


@dataclass(frozen=True)
class Tiles:
    """A plan's tiles, counted by kind. Their size depends on the device and the release."""

    tile_queries: int
    tile_keys: int
    empty: int
    partial: int
    full: int
    scattered: int
    listed: int
    bytes: int


class Plan(Owner):
    """A mask that `Mask.plan` compiled on one device, to share between layers and with backward."""

    device: Device

    def __init__(
        self, call: TensorCall, handle: Handle, mask: abi.mask, options: abi.plan_options
    ) -> None:
        self.device, self._handle, self._updates = call.device, handle, 0
        self._note(call, mask, options)

    def _note(self, call: TensorCall, mask: abi.mask, options: abi.plan_options) -> None:
        self._stream = call.stream
        self._packs_queries, self._packs_keys = bool(mask.q_starts.rank), bool(mask.kv_starts.rank)
        self._batch: int = options.batch
        self._queries: int = mask.longest_queries if self._packs_queries else options.queries
        self._keys: int = mask.longest_keys if self._packs_keys else options.keys

    def update(
        self, mask: Mask, q: Array, k: Array, bias: Array = None, *, paged_keys: int | None = None
    ) -> None:
        """Compiles another mask in its memory, with no allocation and no wait."""
        call = TensorCall(q, self.device)
        raw, options = mask._planned(call, q, k, bias, paged_keys)
        call.run(lib.plan_update, self._handle, raw, options)
        self._updates += 1
        self._note(call, raw, options)

    def tiles(self) -> Tiles:
        info = sized(abi.plan_info)
        check(lib.plan_get_info(self._stream, self._handle, ctypes.byref(info)))
        kinds = (
            info.empty_tiles,
            info.partial_tiles,
            info.full_tiles,
            info.scattered_tiles,
            info.listed_tiles,
        )
        return Tiles(info.tile_queries, info.tile_keys, *kinds, info.bytes)

    def tile_map(self, entry: int = 0, head: int = 0) -> Array:
        """A NumPy matrix of one head's tiles: 0 is empty, 1 partial, 2 full and 3 scattered."""
        tiles = self.tiles()
        states = np.empty(
            (-(-self._queries // tiles.tile_queries), -(-self._keys // tiles.tile_keys)), np.uint8
        )
        place = integer("entry", entry), integer("head", head)
        check(
            lib.plan_get_tiles(self._stream, self._handle, *place, states.ctypes.data, states.size)
        )
        return states
