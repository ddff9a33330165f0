"""The array libraries: how to read each one's arrays, and to make results of its kind.

None but NumPy is imported here. A library is used only once one of its arrays has come in.
"""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ._library import InvalidArgument, lib
from ._native import (
    TYPES,
    Handle,
    View,
    arrow_views,
    dlpack_view,
    invoke,
    jax_hand_over,
    numpy_view,
)
from ._types import NUMPY_TYPES, Shape

_LEGACY_STREAM = 1
_NARROW_TYPES = {name: dtype for name, dtype in NUMPY_TYPES.items() if dtype.itemsize < 8}


def _view_on(name: str, array: Any, stream: int | None) -> View:
    """The array by DLPack, once its work so far is ordered before `stream`."""
    try:
        try:
            capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
        except TypeError:
            capsule = array.__dlpack__(stream=stream)
    except (BufferError, RuntimeError) as error:
        raise InvalidArgument(
            f"{name} cannot be shared: {error}; pass a dense array of numbers on one device"
        ) from error
    return dlpack_view(name, capsule)


def _masked_vectors(name: str, nulls: Any) -> Any:
    rows = nulls.all(axis=1)
    if (rows != nulls.any(axis=1)).any():
        raise InvalidArgument(
            f"{name} has partly masked vectors; mask each whole, or pass a tuple of columns"
        )
    return rows


class Host(NamedTuple):
    """How a call on rows makes results: as NumPy arrays, the cheapest to make, which it then hands over."""

    types: dict[str, Any]
    """NumPy's, by name. A result of any other type is a `new` array."""
    hand_over: Callable[[Any], Any] | None = None
    """Gives the library's own array for one of them."""
    id_type: str = "int64"
    """That of ids and row numbers, unless the caller names one."""


class Kind:
    """NumPy. Lists, and other libraries' host arrays, give results of this kind too."""

    has_buffers = False
    """Whether a call reads an array by the buffer protocol where it can, and only otherwise by `view`."""

    def view(self, name: str, array: Any, packed: bool) -> View | list[View]:
        """A list has an array's columns."""
        if not isinstance(array, np.ndarray):
            view = _view_on(name, array, None)
            if not view.on_host:
                raise InvalidArgument(
                    f"{name} is a GPU array of an unknown library; pass one of PyTorch, JAX or CuPy"
                )
            return (
                numpy_view(name, np.from_dlpack(array), True) if packed and view.strides else view
            )
        view = numpy_view(name, np.asarray(array), packed)
        nulls = np.ma.getmask(array)
        if nulls is not np.ma.nomask and np.count_nonzero(nulls):
            rows = (
                nulls if nulls.ndim == 1 else _masked_vectors(name, nulls.reshape(len(array), -1))
            )
            view.validity = numpy_view(name, ~rows, True)
        return view

    def stream(self, ordinal: int) -> tuple[int, object]:
        """The CUDA stream that its work is on, and what keeps that alive."""
        return _LEGACY_STREAM, None

    def finish(self, stream: Handle) -> None:
        """Follows a call on its GPU arrays."""

    def new(self, like: Any, shape: Shape, dtype: str, zeroed: bool) -> Any:
        """An array of this kind, where `like` is."""
        if dtype == "bfloat16" and "ml_dtypes" not in sys.modules:
            raise InvalidArgument(
                "the result is bfloat16, which NumPy lacks; import ml_dtypes, or pass PyTorch tensors"
            )
        return np.zeros(shape, dtype) if zeroed else np.empty(shape, dtype)

    def host(self, like: Any) -> Host:
        return Host(NUMPY_TYPES)

    def prepare_update(self, array: Any) -> bool:
        """Whether a call may change an array through its view, which it is about to do."""
        is_plain = type(array) is np.ndarray and array.flags.writeable
        return is_plain and not any(stride % array.itemsize for stride in array.strides)

    def copy(self, array: Any) -> Any:
        return array.copy()


class _Arrow(Kind):
    def view(self, name: str, array: Any, packed: bool) -> list[View]:
        if hasattr(array, "__arrow_c_array__"):
            return arrow_views(name, *array.__arrow_c_array__())
        return arrow_views(name, array.__arrow_c_stream__())


class _PyArrow(_Arrow):
    def __init__(self) -> None:
        self.arrow: Any = sys.modules["pyarrow"]
        self._host = Host(NUMPY_TYPES, self._hand_over)

    def new(self, like: Any, shape: Shape, dtype: str, zeroed: bool) -> Any:
        if dtype == "bfloat16":
            raise InvalidArgument("the result is bfloat16, which Arrow lacks; pass PyTorch tensors")
        return super().new(like, shape, dtype, zeroed)

    def host(self, like: Any) -> Host:
        return self._host

    def _hand_over(self, array: Any) -> Any:
        if array.ndim == 1:
            return self.arrow.array(array)
        flat = self.arrow.array(array.reshape(-1))
        return self.arrow.FixedSizeListArray.from_arrays(flat, array.shape[1])


class _Torch(Kind):
    def __init__(self) -> None:
        self.torch: Any = sys.modules["torch"]
        self._types = {
            name: getattr(self.torch, name) for name in TYPES if name in vars(self.torch)
        }
        types = {name: it for name, it in NUMPY_TYPES.items() if name in self._types}
        self._host = Host(types, self.torch.from_numpy)
        try:
            self.torch.from_numpy(np.empty(1))
        except (RuntimeError, TypeError):
            # It was built for another NumPy. To find that out after a pop would lose its results.
            self._host = Host({}, self.torch.from_dlpack)

    def _type(self, dtype: str) -> Any:
        if dtype not in self._types:
            raise InvalidArgument(f"this PyTorch has no {dtype}; upgrade it, or pass NumPy arrays")
        return self._types[dtype]

    def view(self, name: str, array: Any, packed: bool) -> View:
        try:
            # The call runs on PyTorch's own stream, so this export, which orders nothing, is enough.
            capsule = self.torch.to_dlpack(array.resolve_neg() if array.is_neg() else array)
        except (BufferError, RuntimeError, ValueError) as error:
            raise InvalidArgument(
                f"{name} is a {array.layout} tensor on {array.device}; pass a dense one on the CPU or CUDA"
            ) from error
        view = dlpack_view(name, capsule)
        return self.view(name, array.contiguous(), False) if packed and view.strides else view

    def stream(self, ordinal: int) -> tuple[int, object]:
        stream = self.torch.cuda.current_stream(ordinal)
        return stream.cuda_stream, stream

    def new(self, like: Any, shape: Shape, dtype: str, zeroed: bool) -> Any:
        make = self.torch.zeros if zeroed else self.torch.empty
        return make(size=shape, dtype=self._type(dtype), device=like.device)

    def host(self, like: Any) -> Host:
        return self._host if like.is_cpu else Host({}, self._host.hand_over)

    def prepare_update(self, array: Any) -> bool:
        # Autograd then refuses a backward pass that has saved the old contents.
        self.torch.autograd.graph.increment_version(array)
        return not array.is_neg()

    def copy(self, array: Any) -> Any:
        return array.clone(memory_format=self.torch.contiguous_format)


class _Jax(Kind):
    # On the host, a buffer costs a fraction of what a capsule does. There is none for bfloat16.
    has_buffers = True

    def __init__(self) -> None:
        self.jax: Any = sys.modules["jax"]
        self._x64: Any = getattr(self.jax, "enable_x64", None)
        self._hosts: dict[bool, dict[Any, Host]] = {False: {}, True: {}}

    def view(self, name: str, array: Any, packed: bool) -> View:
        if isinstance(array, self.jax.core.Tracer):
            raise InvalidArgument(
                f"{name} is traced by JAX; call hashaccel outside jit, or through jax.pure_callback"
            )
        view = _view_on(name, array.block_until_ready(), None)
        if packed and view.strides and view.on_host:
            return numpy_view(name, np.from_dlpack(array), True)
        return view

    def finish(self, stream: Handle) -> None:
        # JAX shows no stream, and takes its arrays to be finished.
        invoke(lib.stream_wait, stream)

    def new(self, like: Any, shape: Shape, dtype: str, zeroed: bool) -> Any:
        if TYPES[dtype][1] == 8 and not self.jax.config.jax_enable_x64:
            raise InvalidArgument(
                f"the result is {dtype}, which JAX would cut to 32 bits; set jax_enable_x64"
            )
        # The call fills this array before JAX has read it. On the host, NumPy spares a compilation.
        types, hand_over, _ = self.host(like)
        if types and hand_over:
            return hand_over(np.zeros(shape, dtype))
        return self.jax.numpy.zeros(shape, dtype, device=like.device)

    def host(self, like: Any) -> Host:
        # The public names run Python, as does hashing a sharding. These are private, and so may go.
        try:
            place, is_wide = like._sharding._device, self._x64.value
        except AttributeError:
            place, is_wide = like.sharding, self.jax.config.jax_enable_x64
        hosts = self._hosts[is_wide]
        return hosts.get(place) or hosts.setdefault(place, self._find_host(place, is_wide))

    def _find_host(self, place: Any, is_wide: bool) -> Host:
        """`place` is a device or a sharding."""
        devices = tuple(getattr(place, "device_set", [place]))
        id_type = "int64" if is_wide else "int32"
        if len(devices) != 1 or devices[0].platform != "cpu":
            return Host({}, lambda array: self.jax.device_put(array, place), id_type)
        sharding = self.jax.sharding.SingleDeviceSharding(devices[0])
        hand_over: Callable[[Any], Any] = functools.partial(self.jax.device_put, device=sharding)
        # What `device_put` ends with, for a tenth of its cost. It is private too.
        with contextlib.suppress(AttributeError):
            put = self.jax._src.lib.xla_client.batched_device_put
            hand_over = jax_hand_over(put, self.jax.core.ShapedArray, sharding, devices, hand_over)
        return Host(NUMPY_TYPES if is_wide else _NARROW_TYPES, hand_over, id_type)


class _CuPy(Kind):
    def __init__(self) -> None:
        self.cupy: Any = sys.modules["cupy"]

    def view(self, name: str, array: Any, packed: bool) -> View:
        # -1 asks for no ordering: the call runs on CuPy's own stream.
        array = self.copy(array) if packed and not array.flags.c_contiguous else array
        return _view_on(name, array, -1)

    def stream(self, ordinal: int) -> tuple[int, object]:
        with self.cupy.cuda.Device(ordinal):
            stream = self.cupy.cuda.get_current_stream()
        return stream.ptr, stream

    def new(self, like: Any, shape: Shape, dtype: str, zeroed: bool) -> Any:
        with like.device:
            return self.cupy.zeros(shape, dtype) if zeroed else self.cupy.empty(shape, dtype)

    def host(self, like: Any) -> Host:
        return Host({})

    def prepare_update(self, array: Any) -> bool:
        return True

    def copy(self, array: Any) -> Any:
        # CuPy copies to the current device.
        with array.device:
            return array.copy(order="C")


NUMPY = Kind()
_LIBRARIES = {"torch": _Torch, "jax": _Jax, "jaxlib": _Jax, "cupy": _CuPy, "pyarrow": _PyArrow}


class _Kinds(dict[type, Kind | None]):
    """The kind of each class. None is for what is no library's array, such as a list."""

    def __missing__(self, given: type) -> Kind | None:
        libraries = (base.__module__.partition(".")[0] for base in given.__mro__)
        library = next((_LIBRARIES[name] for name in libraries if name in _LIBRARIES), None)
        kind: Kind | None = None
        if hasattr(given, "__arrow_c_array__") or hasattr(given, "__arrow_c_stream__"):
            kind = (library or _Arrow)()
        elif hasattr(given, "__dlpack__") and not issubclass(given, np.generic):
            kind = library() if library else NUMPY
        return self.setdefault(given, kind)


KINDS = _Kinds()


def kind_of(array: Any) -> Kind:
    return KINDS[type(array)] or NUMPY


def wants_gradient(array: Any) -> bool:
    kind = kind_of(array)
    return isinstance(kind, _Torch) and array.requires_grad and kind.torch.is_grad_enabled()
