"""Attention, beside cuDNN, FlashAttention and FlexAttention."""

from ..contest import Cases
from . import cases, first_call

DEVICES = ["cuda/attention=tensor", "cuda/attention=mma", "vulkan/attention=cooperative"]

CASES: Cases = cases.CASES | first_call.CASES
