"""hashaccel as an attention implementation of `transformers`."""

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import sdpa_mask

from ._attention import attention
from ._library import Unsupported
from ._mask import Mask
from .torch import scaled_dot_product_attention

__all__ = ["register"]


def register(name: str = "hashaccel") -> None:
    """After this, models take `attn_implementation="hashaccel"`."""
    AttentionInterface.register(name, _attend)
    AttentionMaskInterface.register(name, sdpa_mask)


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    if dropout:
        raise Unsupported(
            f"the attention dropout is {dropout}, but hashaccel has none; set it to 0, or call eval()"
        )
    # The mask is left out only where a causal one from the top left, or none for one query, says it all.
    causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    causal = bool(causal and attention_mask is None and query.shape[2] > 1)
    mask = None if attention_mask is None else attention_mask[..., : key.shape[2]]
    if softcap is None and s_aux is None and position_bias is None:
        out = scaled_dot_product_attention(
            query, key, value, mask, 0.0, causal, scaling, enable_gqa=True
        )
    else:
        keep, bias = mask, position_bias
        if mask is not None and mask.dtype != torch.bool:
            keep, bias = None, mask if bias is None else mask + bias
        parts = Mask(causal=causal, offset="top_left", keep=keep)
        sinks = None if s_aux is None else s_aux.float()
        out = attention(query, key, value, parts, bias, scaling, softcap, sinks=sinks)
    return out.transpose(1, 2).contiguous(), None
