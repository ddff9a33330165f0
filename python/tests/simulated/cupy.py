"""A stand-in for the little of CuPy that the package uses, on the simulated driver.

That driver's memory is the host's, so NumPy reads it. Its work runs only once something waits for it.
"""

import ctypes
from types import SimpleNamespace

import numpy as np

driver = ctypes.CDLL("libcuda.so")
driver.cuInit(0)
devices, streams = [], []


class Device:
    def __init__(self, ordinal):
        self.id, self.context = ordinal, ctypes.c_void_p()
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(self.context), ordinal)

    def __enter__(self):
        driver.cuCtxPushCurrent_v2(self.context)
        devices.append(self)

    def __exit__(self, *_):
        driver.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))
        devices.pop()


class Stream:
    def __init__(self):
        self.handle, self.device = ctypes.c_void_p(), devices[-1]
        driver.cuStreamCreate(ctypes.byref(self.handle), 1)
        self.ptr = self.handle.value

    def __enter__(self):
        streams.append(self)
        return self

    def __exit__(self, *_):
        streams.pop()

    def __del__(self):
        with self.device:
            driver.cuStreamDestroy_v2(self.handle)


def get_current_stream():
    return streams[-1] if streams else SimpleNamespace(ptr=0)


cuda = SimpleNamespace(Device=Device, Stream=Stream, get_current_stream=get_current_stream)


class ndarray:
    def __init__(self, memory, device):
        self.memory, self.device, self.flags = memory, device, memory.flags

    def __getitem__(self, index):
        return ndarray(self.memory[index], self.device)

    def __dlpack__(self, stream, max_version=None):
        assert stream == -1
        capsule, pointer = self.memory.__dlpack__(), ctypes.pythonapi.PyCapsule_GetPointer
        pointer.restype = ctypes.c_void_p
        # The device's type and ordinal follow the data's address.
        place = pointer(ctypes.py_object(capsule), b"dltensor") + 8
        (ctypes.c_int32 * 2).from_address(place)[:] = 2, self.device.id
        return capsule

    def get(self):
        with self.device:
            driver.cuStreamSynchronize(ctypes.c_void_p(get_current_stream().ptr))
        return self.memory.copy()

    def copy(self, order):
        return array(self.get())


def array(given):
    given, address = np.asarray(given), ctypes.c_void_p()
    assert driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(given.nbytes or 1)) == 0
    memory = (ctypes.c_char * given.nbytes).from_address(address.value)
    memory = np.ndarray(given.shape, given.dtype, memory)
    memory[...] = given
    return ndarray(memory, devices[-1])


def zeros(shape, dtype):
    return array(np.zeros(shape, dtype))


empty = zeros
