"""`attention` for PyTorch's autograd."""

from dataclasses import replace
from typing import Any

import torch

from ._attention import Options, backward, forward
from ._call import Array
from ._library import InvalidArgument, Unsupported
from ._mask import Mask, Plan


class _Attend(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, options: Options, lse: bool, *inputs: Array) -> tuple[Array, ...]:
        results = forward(inputs, options, True, lse)
        ctx.save_for_backward(*inputs, *results[:2])
        ctx.mark_non_differentiable(*(result for result in results[1:] if result is not None))
        ctx.options, ctx.updates = options, _updates(options)
        return results

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dout: Array, *_: Array) -> tuple[Array, ...]:
        if _updates(ctx.options) != ctx.updates:
            raise InvalidArgument(
                "the plan was updated between forward and backward; keep one for each mask in use"
            )
        *inputs, out, stats = ctx.saved_tensors
        return (
            None,
            None,
            *backward(tuple(inputs), ctx.options, out, stats, dout, ctx.needs_input_grad[2:]),
        )


def _updates(options: Options) -> int:
    return options.mask._updates if isinstance(options.mask, Plan) else 0


def differentiable(inputs: tuple[Array, ...], options: Options, lse: bool) -> tuple[Array, ...]:
    if not torch.is_grad_enabled():
        return forward(inputs, options, True, lse)
    if options.page_table is not None:
        raise Unsupported("attention over pages has no gradient; call it under torch.no_grad()")
    q, k, v, bias, sinks = (None if array is None else torch.as_tensor(array) for array in inputs)
    # The library sums neither dK and dV over the batch, nor dBias over the keys. Autograd does.
    if q.dim() == 4 and q.shape[0] != 1:
        k, v = (
            array.expand(q.shape[0], *(1, 1, *array.shape)[-3:])
            if (1, 1, 1, 1, *array.shape)[-4] == 1
            else array
            for array in (k, v)
        )
    if bias is not None and bias.requires_grad and bias.shape[-1:] in ((), (1,)) and k.dim() > 1:
        bias = bias.expand(*bias.shape[:-1], _keys(options.mask, k))
    # A plan is shared with backward, and keeps the mask as it is now.
    if isinstance(options.mask, Mask):
        options = replace(options, mask=options.mask.plan(q, k, bias, device=options.device))
    options = replace(
        options, deterministic=options.deterministic or torch.are_deterministic_algorithms_enabled()
    )
    return tuple(_Attend.apply(options, lse, q, k, v, bias, sinks))


def _keys(mask: Mask | Plan | None, k: Array) -> int:
    if isinstance(mask, Plan):
        return int(mask._keys)
    return int(mask.packed_keys[1] if mask and mask.packed_keys else k.shape[-2])
