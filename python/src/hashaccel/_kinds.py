"""The array libraries: how to read each one's arrays, and to make results of its kind.

None but NumPy is imported here. A library is used only once one of its arrays has come in.
"""

import ctypes
import sys
from typing import Any

import numpy as np

from . import _arrow, _dlpack
from ._library import InvalidArgument
from ._view import TYPES, View, known_type

Shape = tuple[int, ...]

_LEGACY_STREAM = 1


_NUMPY_NAMES = {np.dtype(name): name for name in TYPES if name != "bfloat16"}

# In NumPy's C ABI, the address of an array's data follows its object header. Reading it there is several
# times as fast as any way that Python offers.
_DATA_FIELD, _word_at = object.__basicsize__, ctypes.c_size_t.from_address
_sample = np.empty(1)
_IS_USUAL_ABI = _word_at(id(_sample) + _DATA_FIELD).value == _sample.ctypes.data


def address_of(array: np.ndarray[Any, Any]) -> int:
    return _word_at(id(array) + _DATA_FIELD).value if _IS_USUAL_ABI else array.ctypes.data


class Kind:
    """NumPy. Lists, and other libraries' host arrays, give results of this kind too."""

    id_type = "int64"
    waits = False
    """Whether a call must end before its results are handed over."""
    plain_address: Any = staticmethod(address_of)
    """Where an array that has a `plain_type` starts."""

    def plain_type(self, array: Any) -> str | None:
        """The type of a contiguous host array of the library's own class, which needs no `view`."""
        is_plain = type(array) is np.ndarray and array.flags.c_contiguous
        return _NUMPY_NAMES.get(array.dtype) if is_plain else None

    def plain_maker(self, dtype: str) -> Any:
        """What makes such an array of this type, given its shape."""
        if dtype not in _NUMPY_NAMES.values():
            return lambda shape: self.new(None, shape, dtype, False)
        make, native = np.empty, np.dtype(dtype)
        return lambda shape: make(shape, native)

    def view(self, name: str, array: Any, packed: bool) -> View:
        if not isinstance(array, np.ndarray):
            view = _dlpack.view_on(name, array, None)
            if view.cuda is not None:
                raise InvalidArgument(
                    f"{name} is a GPU array of an unknown library; pass one of PyTorch, JAX or CuPy"
                )
            return (
                self.view(name, np.from_dlpack(array), packed) if packed and view.strides else view
            )
        dtype, strides = _NUMPY_NAMES.get(array.dtype), None
        if dtype is None:
            dtype = known_type(name, array.dtype.name if array.dtype.isnative else array.dtype.str)
        if not array.flags.c_contiguous:
            if packed or any(stride % array.itemsize for stride in array.strides):
                array = array.copy(order="C")
            else:
                strides = tuple(stride // array.itemsize for stride in array.strides)
        view = View(array, address_of(array), dtype, array.shape, strides)
        if type(array) is not np.ndarray and np.ma.is_masked(array):
            nulls = np.ma.getmaskarray(array).reshape(len(array), -1).any(axis=1)
            view.validity = self.view(name, ~nulls, True)
        return view

    def stream(self, ordinal: int) -> tuple[int, object]:
        """The CUDA stream that its work is on, and what keeps that alive."""
        return _LEGACY_STREAM, None

    def new(self, like: Any, shape: Shape, dtype: str, zeroed: bool) -> Any:
        if dtype == "bfloat16" and "ml_dtypes" not in sys.modules:
            raise InvalidArgument(
                "the result is bfloat16, which NumPy lacks; import ml_dtypes, or pass PyTorch tensors"
            )
        return np.zeros(shape, dtype) if zeroed else np.empty(shape, dtype)

    def prepare_update(self, array: Any) -> bool:
        """Whether a call may change an array through its view, which it is about to do."""
        is_plain = type(array) is np.ndarray and array.flags.writeable
        return is_plain and not any(stride % array.itemsize for stride in array.strides)

    def copy(self, array: Any) -> Any:
        return np.array(array, order="C")

    def result(self, array: Any) -> Any:
        return array


class Arrow(Kind):
    def view(self, name: str, array: Any, packed: bool) -> View:
        columns = _arrow.columns_of(name, array)
        if len(columns) != 1:
            raise InvalidArgument(f"{name} has {len(columns)} columns; pass one")
        return columns[0]


class _PyArrow(Arrow):
    def result(self, array: Any) -> Any:
        arrow = sys.modules["pyarrow"]
        flat = arrow.array(array.reshape(-1))
        return (
            flat if array.ndim == 1 else arrow.FixedSizeListArray.from_arrays(flat, array.shape[1])
        )


class _Torch(Kind):
    def __init__(self) -> None:
        self.torch: Any = sys.modules["torch"]
        self._types = {
            name: getattr(self.torch, name) for name in TYPES if name in vars(self.torch)
        }
        self._names = {dtype: name for name, dtype in self._types.items()}
        self._tensor, self._dense = self.torch.Tensor, self.torch.strided
        self.plain_address = self._tensor.data_ptr

    def plain_type(self, array: Any) -> str | None:
        is_plain = (
            type(array) is self._tensor
            and array.is_cpu
            and array.layout is self._dense
            and array.is_contiguous()
            and not array.is_neg()
        )
        return self._names.get(array.dtype) if is_plain else None

    def plain_maker(self, dtype: str) -> Any:
        make, native, host = self.torch.empty, self._type, self.torch.device("cpu")
        return lambda shape: make(size=shape, dtype=native(dtype), device=host)

    def _type(self, dtype: str) -> Any:
        if dtype not in self._types:
            raise InvalidArgument(f"this PyTorch has no {dtype}; upgrade it, or pass NumPy arrays")
        return self._types[dtype]

    def view(self, name: str, array: Any, packed: bool) -> View:
        if array.device.type not in ("cpu", "cuda") or array.layout != self.torch.strided:
            raise InvalidArgument(
                f"{name} is a {array.layout} tensor on {array.device}; pass a dense one on the CPU or CUDA"
            )
        array = array.resolve_neg()
        # The call runs on PyTorch's own stream, so this export, which orders nothing, is enough.
        return _dlpack.view_of(name, self.torch.to_dlpack(array.contiguous() if packed else array))

    def stream(self, ordinal: int) -> tuple[int, object]:
        stream = self.torch.cuda.current_stream(ordinal)
        return stream.cuda_stream, stream

    def new(self, like: Any, shape: Shape, dtype: str, zeroed: bool) -> Any:
        make = self.torch.zeros if zeroed else self.torch.empty
        return make(size=shape, dtype=self._type(dtype), device=like.device)

    def prepare_update(self, array: Any) -> bool:
        # Autograd then refuses a backward pass that has saved the old contents.
        self.torch.autograd.graph.increment_version(array)
        return not array.is_neg()

    def copy(self, array: Any) -> Any:
        return array.clone(memory_format=self.torch.contiguous_format)


class _Jax(Kind):
    # JAX shows no stream, and takes its arrays to be finished.
    waits = True

    def __init__(self) -> None:
        self.jax: Any = sys.modules["jax"]

    @property
    def id_type(self) -> str:  # type: ignore[override]
        return "int64" if self.jax.config.jax_enable_x64 else "int32"

    def view(self, name: str, array: Any, packed: bool) -> View:
        if isinstance(array, self.jax.core.Tracer):
            raise InvalidArgument(
                f"{name} is traced by JAX; call hashaccel outside jit, or through jax.pure_callback"
            )
        return _dlpack.view_on(name, array.block_until_ready(), None)

    def new(self, like: Any, shape: Shape, dtype: str, zeroed: bool) -> Any:
        if TYPES[dtype][1] == 8 and not self.jax.config.jax_enable_x64:
            raise InvalidArgument(
                f"the result is {dtype}, which JAX would cut to 32 bits; set jax_enable_x64"
            )
        # The call fills this array before JAX has read it. On the host, NumPy spares a compilation.
        if like.device.platform == "cpu":
            return self.jax.device_put(np.zeros(shape, dtype), like.device)
        return self.jax.numpy.zeros(shape, dtype, device=like.device)

    def copy(self, array: Any) -> Any:
        return array.copy()


class _CuPy(Kind):
    def __init__(self) -> None:
        self.cupy: Any = sys.modules["cupy"]

    def view(self, name: str, array: Any, packed: bool) -> View:
        # -1 asks for no ordering: the call runs on CuPy's own stream.
        array = self.copy(array) if packed and not array.flags.c_contiguous else array
        return _dlpack.view_on(name, array, -1)

    def stream(self, ordinal: int) -> tuple[int, object]:
        with self.cupy.cuda.Device(ordinal):
            stream = self.cupy.cuda.get_current_stream()
        return stream.ptr, stream

    def new(self, like: Any, shape: Shape, dtype: str, zeroed: bool) -> Any:
        with like.device:
            return self.cupy.zeros(shape, dtype) if zeroed else self.cupy.empty(shape, dtype)

    def prepare_update(self, array: Any) -> bool:
        return True

    def copy(self, array: Any) -> Any:
        # CuPy copies to the current device.
        with array.device:
            return array.copy(order="C")


NUMPY = Kind()
_LIBRARIES = {"torch": _Torch, "jax": _Jax, "jaxlib": _Jax, "cupy": _CuPy, "pyarrow": _PyArrow}
_kinds: dict[type, Kind | None] = {np.ndarray: NUMPY}


def kind_of(array: Any) -> Kind | None:
    """None for what is no library's array, such as a list."""
    try:
        return _kinds[type(array)]
    except KeyError:
        return _kinds.setdefault(type(array), _new_kind(array))


def _new_kind(array: Any) -> Kind | None:
    libraries = (base.__module__.partition(".")[0] for base in type(array).__mro__)
    library = next((_LIBRARIES[name] for name in libraries if name in _LIBRARIES), None)
    if _arrow.is_arrow(array):
        return (library or Arrow)()
    if hasattr(type(array), "__dlpack__") and not isinstance(array, np.generic):
        return library() if library else NUMPY
    return None


def wants_gradient(array: Any) -> bool:
    kind = kind_of(array)
    return isinstance(kind, _Torch) and array.requires_grad and kind.torch.is_grad_enabled()


def from_list(name: str, values: Any, dtype: str | None) -> Any:
    """A NumPy array of Python's numbers. None of them changes, but for the rounding of floats."""
    try:
        array = np.array(values, dtype)
        exact = (
            array.dtype.kind == "f"
            or dtype is None
            or np.array_equal(array, np.array(values, object))
        )
    except (ValueError, TypeError, OverflowError) as error:
        raise InvalidArgument(f"{name} is not an array of {dtype or 'numbers'}: {error}") from None
    if not exact:
        raise InvalidArgument(f"{name} has numbers that are not {dtype}")
    return array
