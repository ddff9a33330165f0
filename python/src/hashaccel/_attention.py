"""Attention: forward, backward and merge."""

import ctypes
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

from . import _abi as abi
from ._call import TensorCall
from ._device import Device
from ._kinds import wants_gradient
from ._library import InvalidArgument, Unsupported, integer, lib
from ._mask import Mask, Plan, shape_of
from ._native import sized
from ._types import NAMES, Array, known_type


class Gradients(NamedTuple):
    """Each has its input's shape, or is None if that was not given."""

    q: Array
    k: Array
    v: Array
    bias: Array
    sinks: Array


@dataclass(frozen=True)
class AttentionPath:
    """The kernels that a call runs on, such as "avx2", "portable" or "mma", and why no faster ones."""

    name: str
    reason: str


@dataclass(frozen=True)
class Options:
    """All of a call but the inputs that have gradients."""

    mask: Mask | Plan | None = None
    scale: float | None = None
    softcap: float | None = None
    alibi: Array = None
    page_table: Array = None
    paged_keys: int | None = None
    deterministic: bool = False
    device: Device | str | None = None
    out_dtype: Any = None


class _Attention(TensorCall):
    def __init__(self, inputs: tuple[Array, ...], given: Options) -> None:
        (q, k, v, bias, sinks), mask = inputs, given.mask
        super().__init__(
            q, mask.device if isinstance(mask, Plan) and given.device is None else given.device
        )
        raw, self.bias = sized(abi.attention_inputs), sized(abi.bias)
        self.options = sized(abi.attention_options)
        raw.q, raw.k, raw.v = (
            self.tensor(name, array, "float32")
            for name, array in zip("qkv", (q, k, v), strict=True)
        )
        raw.sinks = self.tensor("sinks", sinks, "float32")
        raw.page_table = self.tensor("page_table", given.page_table, "int64")
        if given.paged_keys is not None:
            raw.paged_keys = integer("paged_keys", given.paged_keys, 1)
        self.bias.dense = self.tensor("bias", bias, "float32")
        self.bias.alibi_slopes = self.tensor("alibi", given.alibi, "float32")
        raw.bias, self.inputs, self.is_packed = ctypes.addressof(self.bias), raw, False
        if isinstance(mask, Plan):
            raw.plan, self.is_packed = mask._handle.address, mask._packs_queries
        elif isinstance(mask, Mask):
            self.mask, self.is_packed = mask._raw(self, None), mask.packed_queries is not None
            raw.mask = ctypes.addressof(self.mask)
        elif mask is not None:
            raise InvalidArgument(
                f"mask is a {type(mask).__name__}; pass a Mask, such as Mask(keep=array), or its plan"
            )
        if given.softcap is not None and not ctypes.c_float(given.softcap).value > 0:
            raise InvalidArgument(f"softcap is {given.softcap}; pass a positive number, or None")
        self.options.flags = (given.scale is not None) * abi.ATTENTION_SCALE
        self.options.flags |= bool(given.deterministic) * abi.ATTENTION_DETERMINISTIC
        self.options.scale, self.options.softcap = given.scale or 0, given.softcap or 0
        if min(raw.q.rank, raw.k.rank, raw.v.rank) < 2:
            raise InvalidArgument(
                "q, k and v need 2 to 4 axes, the last of [batch, head, position, feature]"
            )


def _type(name: str, asked: Any, like: abi.tensor) -> str:
    """The type of a result. The library says which it allows."""
    return NAMES.get(like.dtype, "float32") if asked is None else known_type(name, asked)


def forward(
    inputs: tuple[Array, ...], options: Options, stats: bool, lse: bool = False
) -> tuple[Array, ...]:
    """The output, statistics and log-sum-exp of q, k, v, bias and sinks. What is not asked for is None."""
    call, out = _Attention(inputs, options), sized(abi.attention_outputs)
    rows, made = shape_of(call.inputs.q)[:-1], [None, None, None]
    # Positions outside every packed sequence are not written.
    made[0], out.out = call.new_tensor(
        (*rows, shape_of(call.inputs.v)[-1]),
        _type("out_dtype", options.out_dtype, call.inputs.q),
        call.is_packed,
    )
    if stats:
        made[1], out.stats = call.new_tensor((*rows, 2), "float32", call.is_packed)
    if lse:
        made[2], out.lse = call.new_tensor(rows, "float32", call.is_packed)
    call.run(lib.attention_forward, call.inputs, call.options, out)
    return tuple(made)


def backward(
    inputs: tuple[Array, ...],
    options: Options,
    out: Array,
    stats: Array,
    dout: Array,
    wanted: tuple[bool, ...],
    dtype: Any = None,
) -> Gradients:
    call = _Attention(inputs, options)
    attended = sized(abi.attention_outputs)
    attended.out, attended.stats = call.tensor("out", out), call.tensor("stats", stats)
    # Packed keys, like packed queries, may leave positions unwritten.
    raw, made = _gradients(call, dout, wanted, dtype, zeroed=True)
    call.run(lib.attention_backward, call.inputs, call.options, attended, raw)
    return made


def _gradients(
    call: _Attention, dout: Array, wanted: tuple[bool, ...], dtype: Any, zeroed: bool
) -> tuple[abi.attention_gradients, Gradients]:
    raw, made = sized(abi.attention_gradients), []
    raw.dout = call.tensor("dout", dout)
    given = call.inputs.q, call.inputs.k, call.inputs.v, call.bias.dense, call.inputs.sinks
    for name, tensor, is_wanted in zip(Gradients._fields, given, wanted, strict=True):
        gradient = None
        if is_wanted and tensor.dtype:
            gradient, field = call.new_tensor(
                shape_of(tensor), _type("dtype", dtype, tensor), zeroed
            )
            setattr(raw, f"d{name}", field)
        made.append(gradient)
    return raw, Gradients(*made)


def attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Mask | Plan | None = None,
    bias: Array = None,
    scale: float | None = None,
    softcap: float | None = None,
    *,
    alibi: Array = None,
    sinks: Array = None,
    page_table: Array = None,
    paged_keys: int | None = None,
    deterministic: bool = False,
    out_dtype: Any = None,
    return_stats: bool = False,
    return_lse: bool = False,
    device: Device | str | None = None,
) -> Any:
    """softmax(softcap(scale * q k') + bias) v, over the pairs that the mask keeps.

    Tensors are [batch, head, position, feature], with any strides, and fewer axes name the last ones.
    `alibi` has a float32 slope per head, and `sinks` a logit. With a `page_table`, K and V are
    [pages, KV heads, page size, feature]. The output has q's type, unless `out_dtype` is float32.

    The result is the output, followed by the rows' statistics and log-sum-exp if those are asked for. On
    PyTorch tensors the output is differentiable in q, k, v, bias and sinks.
    """
    inputs = (q, k, v, bias, sinks)
    options = Options(
        mask, scale, softcap, alibi, page_table, paged_keys, deterministic, device, out_dtype
    )
    compiler: Any = getattr(sys.modules.get("torch"), "compiler", None)
    # torch.compile would otherwise try to trace the bindings, a piece at a time.
    is_compiling = hasattr(compiler, "is_compiling") and compiler.is_compiling()
    attend = compiler.disable(_attend) if is_compiling else _attend
    return attend(inputs, options, bool(return_stats), bool(return_lse))


def _attend(
    inputs: tuple[Array, ...], options: Options, return_stats: bool, return_lse: bool
) -> Any:
    if wants_gradient(options.alibi):
        raise Unsupported("alibi has no gradient; pass alibi.detach(), or the slopes as a bias")
    if any(map(wants_gradient, inputs)):
        from ._autograd import differentiable

        out, stats, lse = differentiable(inputs, options, return_lse)
    else:
        out, stats, lse = forward(inputs, options, return_stats, return_lse)
    extras = [stats] * return_stats + [lse] * return_lse
    return (out, *extras) if extras else out


def attention_backward(
    q: Array,
    k: Array,
    v: Array,
    out: Array,
    stats: Array,
    dout: Array,
    *,
    mask: Mask | Plan | None = None,
    bias: Array = None,
    scale: float | None = None,
    softcap: float | None = None,
    alibi: Array = None,
    sinks: Array = None,
    deterministic: bool = False,
    dtype: Any = None,
    device: Device | str | None = None,
) -> Gradients:
    """The gradients of a call of `attention`, from its output, its statistics and the output's gradient.

    If `out` and `stats` are a merge of that result with others, they are the share of this call's keys.
    Each has its input's type, unless `dtype` is float32.
    """
    options = Options(mask, scale, softcap, alibi, deterministic=deterministic, device=device)
    return backward((q, k, v, bias, sinks), options, out, stats, dout, (True,) * 5, dtype)


def attention_path(
    q: Array,
    k: Array,
    v: Array,
    mask: Mask | Plan | None = None,
    bias: Array = None,
    scale: float | None = None,
    softcap: float | None = None,
    *,
    alibi: Array = None,
    sinks: Array = None,
    page_table: Array = None,
    paged_keys: int | None = None,
    deterministic: bool = False,
    dout: Array = None,
    device: Device | str | None = None,
) -> AttentionPath:
    """The path that `attention` takes with these arguments, or with `dout` that of its backward.

    The inputs are checked and prepared as for that call. No attention is computed.
    """
    options = Options(mask, scale, softcap, alibi, page_table, paged_keys, deterministic, device)
    call, gradients = _Attention((q, k, v, bias, sinks), options), None
    if dout is not None:
        gradients = sized(abi.attention_gradients)
        gradients.dout = call.tensor("dout", dout)
    path = sized(abi.attention_path)
    call.run(lib.attention_get_path, call.inputs, call.options, gradients, path)
    return AttentionPath(path.name.decode(), path.reason.decode())


def reserve_attention_scratch(
    q: Array,
    k: Array,
    v: Array,
    mask: Mask | Plan | None = None,
    bias: Array = None,
    scale: float | None = None,
    softcap: float | None = None,
    *,
    alibi: Array = None,
    sinks: Array = None,
    page_table: Array = None,
    paged_keys: int | None = None,
    deterministic: bool = False,
    dout: Array = None,
    gradients: Collection[str] = Gradients._fields,
    dtype: Any = None,
    size_only: bool = False,
    device: Device | str | None = None,
) -> int:
    """Readies the current stream for `attention` with these arguments, and gives the bytes it takes.

    With `dout` it is for backward instead, with this `dtype` and the `gradients` of these inputs, such
    as `("q", "bias")`. The arguments are checked, and nothing is computed. Those gradients are
    allocated for the length of the call, even with `size_only`.
    """
    if unknown := [name for name in gradients if name not in Gradients._fields]:
        raise InvalidArgument(f"gradients has {unknown}; pass any of {Gradients._fields}")
    options = Options(mask, scale, softcap, alibi, page_table, paged_keys, deterministic, device)
    call, raw, taken = _Attention((q, k, v, bias, sinks), options), None, ctypes.c_uint64()
    if dout is not None:
        wanted = tuple(name in gradients for name in Gradients._fields)
        raw, _ = _gradients(call, dout, wanted, dtype, zeroed=False)
    flags = bool(size_only) * abi.SCRATCH_SIZE_ONLY
    call.run(lib.attention_reserve_scratch, call.inputs, call.options, raw, flags, taken)
    return taken.value


def merge(
    a: tuple[Array, Array],
    b: tuple[Array, Array],
    *,
    out_dtype: Any = None,
    return_lse: bool = False,
    device: Device | str | None = None,
) -> Any:
    """Joins two (output, statistics) of the same queries over disjoint sets of keys. It has no gradient.

    The result is such a pair, followed by the log-sum-exp if that is asked for. The outputs may be of any
    float types, and the result's is a's unless `out_dtype` names another.
    """
    call, out = TensorCall(a[0], device), sized(abi.attention_outputs)
    first, second = _part("a", a, call.tensor), _part("b", b, call.tensor)
    shape, dtype = shape_of(first.out), _type("out_dtype", out_dtype, first.out)
    merged, out.out = call.new_tensor(shape, dtype)
    stats, out.stats = call.new_tensor(shape_of(first.stats), "float32")
    lse, out.lse = call.new_tensor(shape[:-1], "float32") if return_lse else (None, abi.tensor())
    call.run(lib.attention_merge, first, second, out)
    return (merged, stats, lse) if return_lse else (merged, stats)


def merge_in_place(
    totals: tuple[Array, Array], part: tuple[Array, Array], *, device: Device | str | None = None
) -> None:
    """Merges `part` into `totals`, which may start as zeros. Keep those in float32, to round only once."""
    call = TensorCall(totals[0], device)
    both, other = _part("totals", totals, call.updated_tensor), _part("part", part, call.tensor)
    call.run(lib.attention_merge, both, other, both)


def _part(
    name: str, given: tuple[Array, Array], tensor: Callable[[str, Array], abi.tensor]
) -> abi.attention_outputs:
    if wants_gradient(given[0]):
        raise Unsupported(
            "merge has no gradient; call it under torch.no_grad(), and use attention_backward"
        )
    part = sized(abi.attention_outputs)
    part.out = tensor(f"the output of {name}", given[0])
    part.stats = tensor(f"the statistics of {name}", given[1])
    return part
