"""hashaccel.h for ctypes. Written by generate.py; do not edit."""

# fmt: off
import ctypes
from typing import Any

F32 = 1
F16 = 2
BF16 = 3
I32 = 4
I64 = 5
BOOL = 6
F64 = 7
U32 = 8
U64 = 9
I8 = 10
U8 = 11
I16 = 12
U16 = 13
TENSOR_STRIDED = 1
ATTENTION_SCALE = 1
ATTENTION_DETERMINISTIC = 2
DEVICE_CPU = 1
DEVICE_GPU = 2
DEVICE_SOFTWARE_GPU = 3
MASK_CAUSAL = 1
MASK_WINDOW_LEFT = 2
MASK_WINDOW_RIGHT = 4
MASK_TOP_K = 8
OFFSET_TOP_LEFT = 1
OFFSET_BOTTOM_RIGHT = 2
OFFSET_NUMBER = 3
OFFSET_PER_ENTRY = 4
TILE_EMPTY = 0
TILE_PARTIAL = 1
TILE_FULL = 2
TILE_SCATTERED = 3
NO_SCRATCH_CAP = 18446744073709551615
WORK_GROUP = 1
WORK_PARTITION = 2
WORK_JOIN = 3
WORK_SLOTS = 4
WORK_COLUMNS = 1
WORK_NULLS = 4
WORK_IDS = 8
SET = 1
MAP = 2
INDEX = 3
TABLE_FIXED = 1
TABLE_SEEDED = 2
TABLE_AS_SAVED = 4
SCRATCH_COLUMNS = 1
SCRATCH_SIZE_ONLY = 2
EXPORT_IF_ROOM = 1
ON_DUPLICATE_FIRST = 0
ON_DUPLICATE_ANY = 1
ON_DUPLICATE_LAST = 2
ON_DUPLICATE_SUM = 3
ON_DUPLICATE_MIN = 4
ON_DUPLICATE_MAX = 5
ON_DUPLICATE_COUNT = 6
FIND_MISSING_ID = 1
JOIN_INNER = 0
JOIN_LEFT = 1
JOIN_SEMI = 2
JOIN_ANTI = 3
JOIN_NULLS_EQUAL = 1
ROWS_BITMAP = 1
COLUMN_VALIDITY_BYTES = 1
SLOTS_BYTE_FLAGS = 1
OK = 0
INVALID_ARGUMENT = 1
UNSUPPORTED = 2
OUT_OF_MEMORY = 3
TABLE_FULL = 4
UNAVAILABLE = 5
DEVICE_FAILED = 6
INTERNAL = 7
IO = 8
DAMAGED = 9


class array(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        ("buffer", ctypes.c_void_p),
        ("host", ctypes.c_void_p),
        ("offset", ctypes.c_uint64),
        ("bytes", ctypes.c_uint64),
    )


class tensor(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        ("array", array),
        ("dtype", ctypes.c_uint32),
        ("rank", ctypes.c_uint32),
        ("shape", ctypes.c_uint64 * 4),
        ("strides", ctypes.c_int64 * 4),
        ("start", ctypes.c_uint64),
        ("flags", ctypes.c_uint32),
        ("reserved", ctypes.c_uint32),
    )


class mask(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        ("size", ctypes.c_uint64),
        ("flags", ctypes.c_uint32),
        ("offset_kind", ctypes.c_uint32),
        ("offset", ctypes.c_int64),
        ("window_left", ctypes.c_uint64),
        ("window_right", ctypes.c_uint64),
        ("offsets", tensor),
        ("q_lengths", tensor),
        ("kv_lengths", tensor),
        ("q_starts", tensor),
        ("kv_starts", tensor),
        ("longest_queries", ctypes.c_uint64),
        ("longest_keys", ctypes.c_uint64),
        ("q_segments", tensor),
        ("kv_segments", tensor),
        ("span_starts", tensor),
        ("span_ends", tensor),
        ("keep", tensor),
        ("keep_bits", tensor),
        ("key_starts", tensor),
        ("blocks", tensor),
        ("block_queries", ctypes.c_uint64),
        ("block_keys", ctypes.c_uint64),
        ("top_k", ctypes.c_uint64),
        ("top_k_bias", tensor),
    )


class bias(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        ("size", ctypes.c_uint64),
        ("dense", tensor),
        ("alibi_slopes", tensor),
    )


class attention_inputs(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        ("size", ctypes.c_uint64),
        ("q", tensor),
        ("k", tensor),
        ("v", tensor),
        ("mask", ctypes.c_void_p),
        ("plan", ctypes.c_void_p),
        ("bias", ctypes.c_void_p),
        ("sinks", tensor),
        ("page_table", tensor),
        ("paged_keys", ctypes.c_uint64),
    )


class attention_options(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        ("size", ctypes.c_uint64),
        ("flags", ctypes.c_uint32),
        ("scale", ctypes.c_float),
        ("softcap", ctypes.c_float),
        ("reserved", ctypes.c_uint32),
    )


class attention_outputs(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        ("size", ctypes.c_uint64),
        ("out", tensor),
        ("stats", tensor),
        ("lse", tensor),
    )


class attention_gradients(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        ("size", ctypes.c_uint64),
        ("dout", tensor),
        ("dq", tensor),
        ("dk", tensor),
        ("dv", tensor),
        ("dbias", tensor),
        ("dsinks", tensor),
    )


class device_info(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        ("size", ctypes.c_uint64),
        ("name", ctypes.c_char_p),
        ("label", ctypes.c_char_p),
        ("plugin", ctypes.c_char_p),
        ("reason", ctypes.c_char_p),
        ("memory", ctypes.c_uint64),
        ("kind", ctypes.c_uint32),
        ("reserved", ctypes.c_uint32),
    )


class allocator(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        ("size", ctypes.c_uint64),
        ("context", ctypes.c_void_p),
        ("allocate", ctypes.c_void_p),
        ("deallocate", ctypes.c_void_p),
    )


class attention_path(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        ("size", ctypes.c_uint64),
        ("name", ctypes.c_char * 32),
        ("reason", ctypes.c_char * 256),
    )


class plan_options(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        ("size", ctypes.c_uint64),
        ("batch", ctypes.c_uint64),
        ("heads", ctypes.c_uint64),
        ("kv_heads", ctypes.c_uint64),
        ("queries", ctypes.c_uint64),
        ("keys", ctypes.c_uint64),
        ("max_batch", ctypes.c_uint64),
        ("max_queries", ctypes.c_uint64),
        ("max_keys", ctypes.c_uint64),
    )


class plan_info(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        ("size", ctypes.c_uint64),
        ("tile_queries", ctypes.c_uint64),
        ("tile_keys", ctypes.c_uint64),
        ("empty_tiles", ctypes.c_uint64),
        ("partial_tiles", ctypes.c_uint64),
        ("full_tiles", ctypes.c_uint64),
        ("scattered_tiles", ctypes.c_uint64),
        ("listed_tiles", ctypes.c_uint64),
        ("bytes", ctypes.c_uint64),
    )


class scratch_usage(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        ("size", ctypes.c_uint64),
        ("cap", ctypes.c_uint64),
        ("held", ctypes.c_uint64),
        ("peak", ctypes.c_uint64),
    )


class work(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        ("size", ctypes.c_uint64),
        ("kind", ctypes.c_uint32),
        ("flags", ctypes.c_uint32),
        ("rows", ctypes.c_uint64),
        ("right_rows", ctypes.c_uint64),
        ("key_bytes", ctypes.c_uint64),
        ("shards", ctypes.c_uint64),
        ("buckets", ctypes.c_uint64),
        ("bucket_size", ctypes.c_uint32),
        ("reserved", ctypes.c_uint32),
    )


class table_options(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        ("size", ctypes.c_uint64),
        ("kind", ctypes.c_uint32),
        ("flags", ctypes.c_uint32),
        ("key_bytes", ctypes.c_uint64),
        ("value_bytes", ctypes.c_uint64),
        ("capacity", ctypes.c_uint64),
        ("load", ctypes.c_double),
        ("seed", ctypes.c_uint64),
        ("key_dtype", ctypes.c_uint32),
        ("value_dtype", ctypes.c_uint32),
    )


class export_outputs(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        ("size", ctypes.c_uint64),
        ("keys", array),
        ("values", array),
        ("live", array),
        ("flags", ctypes.c_uint32),
        ("reserved", ctypes.c_uint32),
    )


class table_info(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        ("size", ctypes.c_uint64),
        ("length", ctypes.c_uint64),
        ("capacity", ctypes.c_uint64),
        ("bytes", ctypes.c_uint64),
        ("kind", ctypes.c_uint32),
        ("flags", ctypes.c_uint32),
        ("key_bytes", ctypes.c_uint64),
        ("value_bytes", ctypes.c_uint64),
        ("key_dtype", ctypes.c_uint32),
        ("value_dtype", ctypes.c_uint32),
    )


class probe_lengths(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        ("size", ctypes.c_uint64),
        ("mean", ctypes.c_double),
        ("max", ctypes.c_uint64),
        ("mean_miss", ctypes.c_double),
    )


class column(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        ("data", array),
        ("field_bytes", ctypes.c_uint64),
        ("validity", array),
        ("validity_first_bit", ctypes.c_uint64),
        ("flags", ctypes.c_uint32),
        ("reserved", ctypes.c_uint32),
    )


class rows(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        ("size", ctypes.c_uint64),
        ("keys", array),
        ("values", array),
        ("mask", array),
        ("mask_first_bit", ctypes.c_uint64),
        ("flags", ctypes.c_uint32),
        ("reserved", ctypes.c_uint32),
        ("key_bytes", ctypes.c_uint64),
        ("columns", ctypes.c_void_p),
        ("column_count", ctypes.c_uint64),
    )


class insert_options(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        ("size", ctypes.c_uint64),
        ("on_duplicate", ctypes.c_uint32),
        ("reserved", ctypes.c_uint32),
    )


class row_outputs(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        ("size", ctypes.c_uint64),
        ("is_new", array),
        ("refused", array),
        ("won", array),
        ("found", array),
        ("erased", array),
        ("values", array),
        ("ids", array),
        ("id_dtype", ctypes.c_uint32),
        ("reserved", ctypes.c_uint32),
    )


class find_options(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        ("size", ctypes.c_uint64),
        ("missing_value", ctypes.c_void_p),
        ("missing_id", ctypes.c_int64),
        ("flags", ctypes.c_uint32),
        ("reserved", ctypes.c_uint32),
    )


class group_outputs(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        ("size", ctypes.c_uint64),
        ("offsets", array),
        ("rows", array),
        ("ids", array),
        ("id_dtype", ctypes.c_uint32),
        ("reserved", ctypes.c_uint32),
    )


class join_options(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        ("size", ctypes.c_uint64),
        ("flags", ctypes.c_uint32),
        ("reserved", ctypes.c_uint32),
    )


class pair_outputs(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        ("size", ctypes.c_uint64),
        ("left", array),
        ("right", array),
        ("id_dtype", ctypes.c_uint32),
        ("reserved", ctypes.c_uint32),
    )


class buckets(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        ("size", ctypes.c_uint64),
        ("fill", array),
        ("occupancy", array),
        ("bucket_size", ctypes.c_uint32),
        ("reserved", ctypes.c_uint32),
    )


class slot_requests(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        ("size", ctypes.c_uint64),
        ("start", array),
        ("step", array),
        ("active", array),
        ("max_probes", ctypes.c_uint64),
        ("flags", ctypes.c_uint32),
        ("reserved", ctypes.c_uint32),
    )


class slot_outputs(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        ("size", ctypes.c_uint64),
        ("bucket", array),
        ("slot", array),
        ("placed", array),
        ("flags", ctypes.c_uint32),
        ("reserved", ctypes.c_uint32),
    )


class vulkan_device(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        ("size", ctypes.c_uint64),
        ("get_instance_proc_addr", ctypes.c_void_p),
        ("instance", ctypes.c_void_p),
        ("physical_device", ctypes.c_void_p),
        ("device", ctypes.c_void_p),
        ("create_info", ctypes.c_void_p),
        ("queue_family", ctypes.c_uint32),
        ("queue_index", ctypes.c_uint32),
    )


class vulkan_requirements(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        ("size", ctypes.c_uint64),
        ("features", ctypes.c_void_p),
        ("extensions", ctypes.c_void_p),
        ("feature_count", ctypes.c_uint32),
        ("extension_count", ctypes.c_uint32),
        ("api_version", ctypes.c_uint32),
        ("queue_family", ctypes.c_uint32),
    )


FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "host_array": (array, ctypes.c_void_p, ctypes.c_uint64,),
    "buffer_array": (array, ctypes.c_void_p, ctypes.c_uint64, ctypes.c_uint64,),
    "buffer_create": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_uint64, ctypes.c_void_p,),
    "buffer_write": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint64, ctypes.c_void_p, ctypes.c_uint64,),
    "buffer_read": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint64, ctypes.c_void_p, ctypes.c_uint64,),
    "buffer_destroy": (None, ctypes.c_void_p,),
    "attention_forward": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p,),
    "attention_backward": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p,),
    "attention_merge": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p,),
    "version": (ctypes.c_char_p,),
    "last_error": (ctypes.c_char_p,),
    "add_plugin_folder": (ctypes.c_int32, ctypes.c_char_p,),
    "device_list_create": (ctypes.c_int32, ctypes.c_void_p,),
    "device_list_length": (ctypes.c_uint64, ctypes.c_void_p,),
    "device_list_get": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_uint64, ctypes.c_void_p,),
    "device_list_destroy": (None, ctypes.c_void_p,),
    "device_open": (ctypes.c_int32, ctypes.c_char_p, ctypes.c_void_p,),
    "device_get_info": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p,),
    "device_stream": (ctypes.c_void_p, ctypes.c_void_p,),
    "device_destroy": (None, ctypes.c_void_p,),
    "stream_create": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p,),
    "stream_wait": (ctypes.c_int32, ctypes.c_void_p,),
    "stream_destroy": (None, ctypes.c_void_p,),
    "device_open_with_allocator": (ctypes.c_int32, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p,),
    "stream_wrap_cuda": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p,),
    "buffer_wrap": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_uint64, ctypes.c_uint64, ctypes.c_void_p,),
    "buffer_address": (ctypes.c_uint64, ctypes.c_void_p,),
    "attention_get_path": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p,),
    "plan_create": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p,),
    "plan_update": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p,),
    "plan_get_info": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p,),
    "plan_get_tiles": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint64, ctypes.c_uint64, ctypes.c_void_p, ctypes.c_uint64,),
    "plan_destroy": (None, ctypes.c_void_p,),
    "stream_set_scratch_cap": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_uint64,),
    "stream_get_scratch_usage": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p,),
    "stream_reserve_scratch": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint32, ctypes.c_void_p,),
    "attention_reserve_scratch": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint32, ctypes.c_void_p,),
    "table_create": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p,),
    "table_load": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p,),
    "table_save": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p,),
    "table_export": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p,),
    "table_reserve": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint64,),
    "table_reserve_scratch": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint64, ctypes.c_uint32, ctypes.c_void_p,),
    "table_clear": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p,),
    "table_get_info": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p,),
    "table_get_probe_lengths": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p,),
    "table_destroy": (None, ctypes.c_void_p,),
    "table_insert": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p,),
    "table_find": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p,),
    "table_erase": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p,),
    "group": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p,),
    "partition": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint64, ctypes.c_void_p,),
    "join_table_create": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p,),
    "join_table_probe": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint32, ctypes.c_void_p,),
    "join_table_destroy": (None, ctypes.c_void_p,),
    "join": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint32, ctypes.c_void_p,),
    "matches_get_count": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p,),
    "matches_write": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint64, ctypes.c_void_p,),
    "matches_destroy": (None, ctypes.c_void_p,),
    "reserve_slots": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p,),
    "vulkan_get_requirements": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p,),
    "device_wrap_vulkan": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p,),
    "stream_wrap_vulkan": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p,),
    "buffer_wrap_vulkan": (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint64, ctypes.c_uint64, ctypes.c_void_p,),
}
