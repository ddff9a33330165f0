"""Our attention, from a plan, on arrays that are all in buffers."""

import ctypes
import itertools
from collections.abc import Callable

import hashaccel as ha
import torch
from hashaccel import _abi as abi
from hashaccel._library import lib
from hashaccel._native import Handle, sized

from ..contest import HOME, Contender
from ..stream import Stream, in_turn
from .problem import Problem


class Attention:
    """Its arrays are in place once it is made, but no kernel runs before `make_plan`."""

    def __init__(self, device: ha.Device, problem: Problem) -> None:
        self._problem, self.stream = problem, Stream(device)
        stream, sizes = self.stream, problem.sizes
        self._plan: Handle | None = None
        self._shape, self._mask = sized(abi.plan_options), sized(abi.mask)
        for name in ("batch", "heads", "kv_heads", "queries", "keys"):
            setattr(self._shape, name, getattr(sizes, name))
        self._mask.flags = problem.causal * abi.MASK_CAUSAL
        self._mask_parts = []
        if problem.keep is not None:
            self._mask_parts.append((stream.copy_of(problem.keep), problem.keep))
            self._mask.keep = self._mask_parts[-1][0].tensor()
        if problem.top:
            self._mask.flags |= abi.MASK_TOP_K
            self._mask.top_k, by = problem.top
            self._mask_parts.append((stream.copy_of(by), by))
            self._mask.top_k_bias = self._mask_parts[-1][0].tensor()
        self._bias = sized(abi.bias)
        if problem.bias is not None:
            self._bias.dense = stream.copy_of(problem.bias).tensor()
        self._inputs = [self._new_inputs() for _ in range(problem.copies)]

        self._out = sized(abi.attention_outputs)
        self._gradients: abi.attention_gradients | None = None
        self._results = [stream.zeros(problem.q.shape, sizes.dtype)]
        self._out.out = self._results[0].tensor()
        forwards = itertools.cycle(
            [stream.prepare(lib.attention_forward, each, None, self._out) for each in self._inputs]
        )
        self.attend: Callable[[], None] = lambda: next(forwards)()
        if problem.timed == "both ways":
            self.attend = in_turn([self.attend, self._backward()])

    def _new_inputs(self) -> abi.attention_inputs:
        problem, stream, inputs = self._problem, self.stream, sized(abi.attention_inputs)
        k, v = problem.k, problem.v
        if problem.page_size:
            pages = torch.randperm(problem.sizes.keys // problem.page_size, device=HOME)
            k, v = (
                each[0].unflatten(1, (len(pages), -1)).transpose(0, 1)[pages.argsort()]
                for each in (k, v)
            )
            inputs.page_table = stream.copy_of(pages.int()[None]).tensor()
        inputs.q, inputs.k, inputs.v = (stream.copy_of(each).tensor() for each in (problem.q, k, v))
        inputs.bias = ctypes.addressof(self._bias)
        return inputs

    def _backward(self) -> Callable[[], None]:
        problem, stream, gradients = self._problem, self.stream, sized(abi.attention_gradients)
        self._out.stats = stream.zeros((*problem.q.shape[:3], 2), torch.float32).tensor()
        made = [stream.zeros(each.shape, each.dtype) for each in (problem.q, problem.k, problem.v)]
        gradients.dq, gradients.dk, gradients.dv = (each.tensor() for each in made)
        gradients.dout = stream.copy_of(problem.dout).tensor()
        self._results += made
        self._gradients = gradients
        return stream.prepare(lib.attention_backward, self._inputs[0], None, self._out, gradients)

    def make_plan(self) -> None:
        self._plan = self.stream.create(lib.plan_create, lib.plan_destroy, self._mask, self._shape)
        for inputs in self._inputs:
            inputs.plan = self._plan.address

    def stale_plan(self) -> Callable[[], None]:
        """Plans another mask, so that the answer is right only after the update that it gives."""
        for array, part in self._mask_parts:
            array.write(part.flip(-1))
        self.make_plan()
        for array, part in self._mask_parts:
            array.write(part)
        return self.stream.prepare(lib.plan_update, self._plan, self._mask, self._shape)

    def check(self) -> None:
        if self._problem.timed == "plan":
            self.attend()
        self._problem.check([each.read() for each in self._results])

    def note(self) -> str:
        """A call that the device's chosen path refuses takes another, so the report says which."""
        scratch, path, names = self.stream.scratch(), sized(abi.attention_path), []
        for gradients in [None, self._gradients] if self._gradients else [None]:
            self.stream.prepare(lib.attention_get_path, self._inputs[0], None, gradients, path)()
            names.append(path.name.decode())
        return f"path {' and '.join(names)}, {scratch}"


def enter(problem: Problem, device: ha.Device) -> Contender:
    ours = Attention(device, problem)
    if problem.timed == "plan":
        run = ours.stale_plan()
    elif problem.timed == "plan and forward":
        run = in_turn([ours.stale_plan(), ours.attend])
    else:
        ours.make_plan()
        run = ours.attend
    return Contender(run, ours.stream.wait, ours.check, note=ours.note)
