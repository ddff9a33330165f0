"""A replacement for PyTorch's `scaled_dot_product_attention`, which also works inside `torch.compile`."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.bias import CausalBias, CausalVariant

from . import _attention
from ._library import InvalidArgument, Unsupported
from ._mask import Mask

__all__ = ["scaled_dot_product_attention"]


def _options(keep: Tensor | None, diagonal: int | None, scale: float | None) -> _attention.Options:
    mask = Mask(causal=diagonal is not None, offset=diagonal, keep=keep)
    return _attention.Options(
        mask, scale, deterministic=torch.are_deterministic_algorithms_enabled()
    )


@torch.library.custom_op("hashaccel::attend", mutates_args=())
def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    keep: Tensor | None,
    diagonal: int | None,
    scale: float | None,
) -> tuple[Tensor, Tensor]:
    out, stats, _ = _attention.forward((q, k, v, bias, None), _options(keep, diagonal, scale), True)
    return out, stats


@_attend.register_fake
def _attend_shapes(q: Tensor, k: Tensor, v: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    rows = q.shape[:3]
    return q.new_empty((*rows, v.shape[3])), q.new_empty((*rows, 2), dtype=torch.float32)


@torch.library.custom_op("hashaccel::attend_backward", mutates_args=())
def _attend_backward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    keep: Tensor | None,
    out: Tensor,
    stats: Tensor,
    dout: Tensor,
    diagonal: int | None,
    scale: float | None,
    wanted: list[bool],
) -> list[Tensor]:
    options = _options(keep, diagonal, scale)
    gradients = _attention.backward(
        (q, k, v, bias, None), options, out, stats, dout, (*wanted, False)
    )
    return [gradient for gradient in gradients if gradient is not None]


@_attend_backward.register_fake
def _gradient_shapes(*arguments: Any) -> list[Tensor]:
    return [
        given.new_empty(given.shape)
        for given, wanted in zip(arguments, arguments[-1], strict=False)
        if wanted
    ]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:5], *output)
    ctx.numbers = inputs[5:]


def _gradients(ctx: Any, dout: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    wanted = list(ctx.needs_input_grad[:4])
    made = iter(_attend_backward(*ctx.saved_tensors, dout, *ctx.numbers, wanted))
    return *(next(made) if each else None for each in wanted), None, None, None


_attend.register_autograd(_gradients, setup_context=_save)


def _four_axes(tensor: Tensor, batch: tuple[int, ...]) -> Tensor:
    tensor = tensor[(None,) * (3 - min(tensor.dim(), 3))]
    return tensor.expand(*batch, *tensor.shape[-3:])[None].flatten(0, -4)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Takes PyTorch's arguments, but for dropout. A float `attn_mask` gets its gradient.

    A boolean `attn_mask` saves the time of the tiles that it empties, and may be given with `is_causal`.
    """
    if dropout_p != 0:
        raise Unsupported(f"dropout_p is {dropout_p}, but hashaccel has no dropout; pass 0")
    if torch.is_autocast_enabled(query.device.type):
        dtype = torch.get_autocast_dtype(query.device.type)
        query, key, value = query.to(dtype), key.to(dtype), value.to(dtype)
    if min(query.dim(), key.dim(), value.dim()) < 2:
        raise InvalidArgument("query, key and value need the shape [..., position, feature]")
    rank, diagonal = max(query.dim(), key.dim(), value.dim()), 0 if is_causal else None
    if isinstance(attn_mask, CausalBias):
        lower_right = attn_mask.variant == CausalVariant.LOWER_RIGHT
        diagonal, attn_mask = key.shape[-2] - query.shape[-2] if lower_right else 0, None

    batches = query.shape[:-3], key.shape[:-3], value.shape[:-3]
    batch = tuple(torch.broadcast_shapes(*batches))  # type: ignore[no-untyped-call]
    q, k, v = _four_axes(query, batch), _four_axes(key, batch), _four_axes(value, batch)
    heads = max(q.shape[1], k.shape[1], v.shape[1])
    if q.shape[1] == 1:
        q = q.expand(-1, heads, -1, -1)
    if not enable_gqa and (k.shape[1] not in (1, heads) or v.shape[1] not in (1, heads)):
        raise InvalidArgument(
            f"query has {q.shape[1]} heads, and key has {k.shape[1]}; pass enable_gqa=True"
        )
    if k.shape[1] != v.shape[1]:
        k = k.repeat_interleave(heads // k.shape[1], 1)
        v = v.repeat_interleave(heads // v.shape[1], 1)

    keep = bias = None
    if attn_mask is not None:
        shared = all(size == 1 for size in attn_mask.shape[:-3])
        attn_mask = _four_axes(attn_mask, tuple(attn_mask.shape[:-3]) if shared else batch)
        if attn_mask.dtype == torch.bool:
            keep = attn_mask
        elif not attn_mask.is_floating_point():
            raise InvalidArgument(
                f"attn_mask is {attn_mask.dtype}; pass bool to keep pairs, or floats to add"
            )
        else:
            bias = attn_mask if attn_mask.dtype == q.dtype else attn_mask.float()
            bias = bias.expand(-1, -1, -1, k.shape[2])
    out: Tensor = _attend(q, k, v, bias, keep, diagonal, scale)[0]
    return out.reshape((*batch, *out.shape[1:])[-rank:])
