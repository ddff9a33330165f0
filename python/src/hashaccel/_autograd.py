"""`attention` for PyTorch's autograd."""

from dataclasses import replace
from typing import Any

import torch

from ._attention import Options, backward, forward
from ._library import InvalidArgument, Unsupported
from ._mask import Mask, Plan, four_axes
from ._types import Array


class _Attend(torch.autograd.Function):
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
    if options.page_table is not None:
        raise Unsupported("attention over pages has no gradient; call it under torch.no_grad()")
    tensors: list[Array] = [None if each is None else torch.as_tensor(each) for each in inputs]
    (q, k, v, bias, sinks), plan = tensors, options.mask
    # A plan is shared with backward, and keeps the mask as it is now.
    if isinstance(plan, Mask):
        plan = plan.plan(q, k, bias, device=options.device)
    if isinstance(plan, Plan):
        batch, keys = 1 if plan._packs_keys else plan._batch, plan._keys
    else:
        batch, keys = four_axes(q.shape)[0], four_axes(k.shape)[2]

    # The library sums neither dK and dV over the batch, nor dBias over the keys. Autograd does.
    k, v = (
        each.expand(batch, *four_axes(each.shape)[1:])
        if four_axes(each.shape)[0] < 2 <= batch
        else each
        for each in (k, v)
    )
    if bias is not None and bias.requires_grad and four_axes(bias.shape)[3] == 1:
        bias = bias.expand(*bias.shape[:-1], keys)
    deterministic = options.deterministic or torch.are_deterministic_algorithms_enabled()
    options = replace(options, mask=plan, deterministic=deterministic)
    return tuple(_Attend.apply(options, lse, q, k, v, bias, sinks))  # type: ignore[no-untyped-call]
