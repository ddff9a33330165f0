"""Bulk hash tables, and attention with any mask and bias, on CUDA, Vulkan and the CPU.

Arrays of NumPy, PyTorch, JAX and CuPy go in with no copy, and results are of the kind that came in.
"""

from ._attention import (
    AttentionPath,
    Gradients,
    attention,
    attention_backward,
    attention_path,
    merge,
    merge_in_place,
    reserve_attention_scratch,
)
from ._device import Device, ScratchUsage, absent_devices, add_plugin_folder, devices
from ._library import (
    DamagedSnapshot,
    DeviceUnavailable,
    Error,
    FileError,
    InvalidArgument,
    OutOfMemory,
    TableFull,
    Unsupported,
)
from ._library import version as _version
from ._mask import Mask, Plan, Tiles
from ._rows import (
    Groups,
    JoinTable,
    Matches,
    Slots,
    group,
    join,
    join_count,
    partition,
    reserve_slots,
)
from ._scratch import Work, reserve_scratch
from ._tables import Index, Inserted, Map, Set, Statistics, load

__version__ = _version()

__all__ = [
    "AttentionPath",
    "DamagedSnapshot",
    "Device",
    "DeviceUnavailable",
    "Error",
    "FileError",
    "Gradients",
    "Groups",
    "Index",
    "Inserted",
    "InvalidArgument",
    "JoinTable",
    "Map",
    "Mask",
    "Matches",
    "OutOfMemory",
    "Plan",
    "ScratchUsage",
    "Set",
    "Slots",
    "Statistics",
    "TableFull",
    "Tiles",
    "Unsupported",
    "Work",
    "absent_devices",
    "add_plugin_folder",
    "attention",
    "attention_backward",
    "attention_path",
    "devices",
    "group",
    "join",
    "join_count",
    "load",
    "merge",
    "merge_in_place",
    "partition",
    "reserve_attention_scratch",
    "reserve_scratch",
    "reserve_slots",
]
