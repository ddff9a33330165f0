"""What python/native builds."""

from collections.abc import Callable
from ctypes import Structure
from typing import Any, TypeVar, TypeVarTuple

from . import _abi as abi
from ._device import Device
from ._kinds import Kind

_Struct = TypeVar("_Struct", bound=Structure)
_Arrays = TypeVarTuple("_Arrays")

TYPES: dict[str, tuple[int, int]]
"""Each type's code and bytes."""

def bind(**package: Any) -> None:
    """Gives it the parts of the package that it calls. Nothing else works before that."""

def sized(struct: type[_Struct], /) -> _Struct:
    """A struct with its size set, and the defaults for the rest."""

def invoke(function: Any, /, *arguments: Any) -> None:
    """Calls a function of `lib` without the GIL, and raises its error.

    An argument is None, an integer that is not negative, or a Handle. Bytes and ctypes objects go by pointer.
    """

def number_from(function: Any, /, *arguments: Any) -> int:
    """The same, for a function that gives a uint64_t through its last argument."""

class Handle:
    """Owns what `create` makes through its last argument, and is passed to C as it is."""

    address: int
    keeps: object
    """What must outlive it."""

    def __init__(self, create: Any, destroy: Any, /, *arguments: Any) -> None: ...

class View:
    """Where an array's elements are, whatever library made it. It keeps them alive."""

    address: int
    """The lowest that it reaches."""
    bytes: int
    """From there to the end of the highest."""
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    """In elements, unless they are packed with the last axis fastest."""
    start: int
    """The elements from `address` to the first."""
    row_bytes: int
    on_host: bool
    is_bitmap: bool
    validity: View | None
    """The rows that are not null."""

def numpy_view(name: str, array: Any, packed: bool, /) -> View:
    """That of a copy, if it must be `packed` and is not."""

def dlpack_view(name: str, capsule: Any, /) -> View:
    """The capsule is only borrowed: it frees its tensor when the view is dropped."""

def arrow_views(name: str, /, *capsules: Any) -> list[View]:
    """Each column of a stream, or of a schema and an array."""

def jax_hand_over(
    put: Callable[..., Any],
    describe: Callable[[tuple[int, ...], Any], Any],
    sharding: Any,
    devices: tuple[Any, ...],
    otherwise: Callable[[Any], Any],
    /,
) -> Callable[[Any], Any]:
    """What gives a NumPy array as JAX's, by its `batched_device_put` or, if that fails, `otherwise`."""

class Call:
    """Results are of the kind of the `first` array. By default the call runs where that lives."""

    first: Any
    kind: Kind
    device: Device
    """Known, as `stream` is, once the first array has been viewed."""
    stream: Any
    id_type: str
    """The kind's own for ids and row numbers."""

    def __init__(self, first: Any, device: Device | str | None, /) -> None: ...
    def view(self, name: str, array: Any, dtype: str | None, packed: bool = True, /) -> View:
        """Where an array is, until the call is dropped. `dtype` is that of a list."""

    def point(self, array: abi.array, view: View, /) -> None:
        """Makes a C array of a view."""

    def output(self, array: abi.array, shape: tuple[int, ...], dtype: str, /) -> Any:
        """Makes a C array of a new array, which `result` hands over."""

    def run(self, function: Any, /, *arguments: Any) -> None:
        """Invokes a function on the stream."""

    def create(self, function: Any, destroy: Any, /, *arguments: Any) -> Handle:
        """The same, for a function that makes a handle."""

    def result(self, array: Any, /) -> Any:
        """An output, or None, as the caller gets it."""

    def results(self, *arrays: *_Arrays) -> tuple[*_Arrays]:
        """The same for several."""

    def pairs(
        self, function: Any, matches: Handle, start: int, count: int, id_type: str, /
    ) -> tuple[Any, Any]:
        """Runs `matches_write`, and gives the left rows and the right rows."""

    def reserve_slots(
        self,
        function: Any,
        fill: Any,
        occupancy: Any,
        start: Any,
        step: Any,
        active: Any,
        bucket_size: int,
        max_probes: int,
        /,
    ) -> tuple[Any, ...]:
        """Runs `reserve_slots` on copies of the levels, and gives the fields of a Slots."""

class Batch(Call):
    """A call on rows. `dtypes` are those of columns that come as lists; the last serves for the rest."""

    columns: list[View]
    rows: abi.rows
    count: int
    shape: tuple[int]
    has_nulls: bool

    def __init__(
        self, keys: Any, mask: Any, device: Device | str | None, dtypes: list[str] = ..., /
    ) -> None: ...
    def flags(self, array: abi.array, /) -> Any:
        """An output with a boolean for each row."""

    def group(self, function: Any, shards: int | None, id_type: str, /) -> tuple[Any, ...]:
        """Runs `group` or, with `shards`, `partition`, and gives the fields of a Groups."""

    def key_types(self) -> list[str]:
        """The type of each number in a key."""
