"""Tables, beside cuCollections, `torch.unique` and the card's limits."""

from ..contest import Cases
from . import cubes, limits, random_keys, tpch

DEVICES = ["cuda", "cuda/partition=auto", "vulkan", "vulkan/partition=auto"]

CASES: Cases = limits.CASES | random_keys.CASES | tpch.CASES | cubes.CASES
