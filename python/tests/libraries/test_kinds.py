"""Arrays of PyTorch, JAX and Arrow go in with no copy, and results are of their kind."""

import ctypes
import gc
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace as NS

import hashaccel as ha
import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import pytest
import torch
from hashaccel import _abi as abi
from numpy.testing import assert_array_equal
from reference import assert_close, attend
from spying import spy

# How to make each kind, its class, and where its elements are by its own account.
KINDS = {
    "numpy": (np.array, np.ndarray, lambda array: array.ctypes.data),
    "torch": (torch.tensor, torch.Tensor, torch.Tensor.data_ptr),
    "jax": (jnp.array, jax.Array, lambda array: array.unsafe_buffer_pointer()),
    "jax x64": (jnp.array, jax.Array, lambda array: array.unsafe_buffer_pointer()),
    "arrow": (pa.array, pa.Array, lambda array: array.buffers()[1].address),
}


@pytest.fixture(params=KINDS)
def kind(request):
    with jax.enable_x64(request.param == "jax x64"):
        yield request.param


@pytest.mark.parametrize("count", [1, 99, 2**20 + 1])
def test_tables_read_and_write_the_arrays_themselves(kind, count, monkeypatch):
    make, _, address = KINDS[kind]
    calls = spy(monkeypatch, "table_find", {2: abi.rows, 4: abi.row_outputs})
    table, keys = ha.Map("int32", "float32", device="cpu"), make(np.arange(count, dtype=np.int32))
    table.insert(keys, make(np.ones(count, np.float32)))
    values, _ = table.find(keys)
    [(rows, out)] = calls
    assert rows.keys.host == address(keys)
    assert out.values.host == address(values)
    assert kind == "numpy" or address(values) % 64 == 0
    assert_array_equal(values, np.ones(count))


def test_every_result_is_of_the_kind_that_came_in(kind):
    make, result, _ = KINDS[kind]
    ids = np.int32 if kind == "jax" else np.int64

    def check(results, *expected):
        for got, (numbers, dtype) in zip(results, expected, strict=True):
            assert isinstance(got, result)
            assert_array_equal(np.asarray(got), np.array(numbers, dtype), strict=True)

    keys, mask = make(np.array([7, 3, 7, 9], np.int32)), make(np.array([1, 1, 1, 0], bool))
    table, index = ha.Map("int32", "int32"), ha.Index("int32")
    check([table.insert(keys, keys, mask, "sum")], ([1, 1, 0, 0], bool))
    check(table.find(keys), ([14, 3, 14, 0], np.int32), ([1, 1, 1, 0], bool))
    check([table.erase(keys[:1])], ([1], bool))
    check(table.items(like=keys), ([3], np.int32), ([3], np.int32))
    check(index.insert(keys), ([0, 1, 0, 2], ids), ([1, 1, 0, 1], bool))
    check([index.find(keys[:0])], ([], ids))
    check(ha.group(keys, mask), ([0, 2, 3], ids), ([0, 2, 1], ids), ([0, 1, 0, -1], ids))
    check(ha.partition(keys, 1), ([0, 4], ids), ([0, 1, 2, 3], ids), ([0] * 4, ids))
    check(ha.join(keys[:2], keys), ([0, 0, 1], ids), ([0, 2, 1], ids))
    zero = make(np.zeros(1, np.uint32))
    one, none = ([1], np.uint32), ([0], np.uint32)
    check(ha.reserve_slots(*[zero] * 4, bucket_size=1), one, one, none, none, ([1], bool))
    check([zero], none)


def test_later_calls_leave_a_result_and_its_parts_as_they_are(kind):
    make, index = KINDS[kind][0], ha.Index("int32")
    keys, mask = np.arange(64, dtype=np.int32), make(np.arange(64) < 40)
    index.insert(keys)
    held = index.find(make(keys)), np.asarray(index.find(make(keys)))[8:]
    rows = ha.group(make(keys), mask).rows
    for _ in range(40):
        index.find(make(keys[::-1].copy()))
        ha.group(make(keys % 2), mask)
        gc.collect(0)
    for got, expected in zip((*held, rows), (keys, keys[8:], keys[:40]), strict=True):
        assert_array_equal(got, expected)


def test_jax_s_queued_work_reads_a_result_that_was_dropped():
    slowly = jax.jit(lambda x: jax.lax.fori_loop(0, 10**4, lambda _, total: total * 3 + x, x))
    index, keys = ha.Index("int32"), jnp.arange(4000)
    absent, expected = keys + 4000, np.asarray(slowly(index.insert(keys)[0]))
    totals = slowly(index.find(keys))
    for _ in range(40):
        index.find(absent)
    assert_array_equal(totals, expected)


@pytest.mark.parametrize("groups", [1, 49, 50, 99, 100])
def test_offsets_are_cut_to_the_groups(kind, groups):
    keys = np.arange(100, dtype=np.int32) % groups
    offsets = ha.group(KINDS[kind][0](keys)).offsets
    assert_array_equal(offsets, [0, *np.bincount(keys).cumsum()])
    if kind == "numpy" and offsets.base is not None:
        assert offsets.base.size < 2 * offsets.size


def test_many_buckets_are_copied_whole(kind):
    fill = np.arange(2**16, dtype=np.uint32) % 8
    given, last = KINDS[kind][0](fill), np.array([fill.size - 1], np.uint32)
    slots = ha.reserve_slots(given, None, last, last, bucket_size=8)
    assert_array_equal(given, fill)
    assert_array_equal(slots.fill, [*fill[:-1], 8])


def test_calls_keep_nothing_whether_they_pass_or_fail(kind):
    make, _, _ = KINDS[kind]
    keys, mask = make(np.arange(8, dtype=np.uint32)), make(np.ones(8, bool))
    table = ha.Index(["uint32", "uint32"], device="cpu")
    repeats = [make(np.arange(8, dtype=np.uint32) % groups) for groups in (1, 6)]

    def references():
        for _ in range(1000):
            table.insert((keys, keys), mask)
            ha.join(keys, keys, left_mask=mask)
            for grouped in (keys, *repeats):
                ha.group(grouped, mask)
            ha.reserve_slots(keys, None, keys, keys, bucket_size=9)
            with pytest.raises(ha.InvalidArgument):
                ha.reserve_slots(keys, None, keys, mask, bucket_size=9)
            for wrong in (((keys, "a"), mask), ((keys, keys), keys), ((keys, keys[:1]), mask)):
                with pytest.raises(ha.InvalidArgument):
                    table.find(*wrong)
        gc.collect()
        return [*map(sys.getrefcount, (keys, mask, table.device))], sys.getallocatedblocks()

    (before, blocks), (after, more_blocks) = references(), references()
    # A leak takes a block in each turn. Caches that are still filling take a few hundred in all.
    assert after == before and more_blocks - blocks < 500


@pytest.mark.parametrize("kind", list(KINDS)[:-1], indirect=True)
def test_attention_reads_and_writes_the_arrays_themselves(kind, monkeypatch, rng):
    make, result, address = KINDS[kind]
    x = rng.standard_normal((1, 2, 9, 4), np.float32)
    q = make(x).swapaxes(1, 2)
    calls = spy(
        monkeypatch, "attention_forward", {1: abi.attention_inputs, 3: abi.attention_outputs}
    )
    out = ha.attention(q, q, q, ha.Mask(kv_lengths=make(np.array([1]))))
    assert isinstance(out, result)
    [(inputs, outputs)] = calls
    assert (inputs.q.array.host, outputs.out.array.host) == (address(q), address(out))
    assert_close(out, attend(q, q, q, np.arange(2) < 1)[0])


def test_host_tensors_are_sent_to_a_gpu():
    index = ha.Index(("int64", 2), device="vulkan")
    assert torch.equal(
        index.insert(torch.tensor([[1, 2, 1], [5, 5, 5]]).T)[0], torch.tensor([0, 1, 0])
    )
    assert ha.Set("int8", device=torch.device("cpu")).device.name == "cpu:0"


def test_tensors_that_are_not_as_they_lie_in_memory_are_read_rightly():
    index, keys = ha.Index("float32"), torch.tensor([1.0, -1.0, 2.0])
    index.insert(torch.nn.Parameter(keys))
    assert index.find(torch._neg_view(keys)).tolist() == [1, 0, -1]
    assert index.find(keys[::2]).tolist() == [0, 2] and index.find(keys[1:]).tolist() == [1, 2]
    with pytest.raises(ha.InvalidArgument, match="sparse"):
        index.find(keys.to_sparse())


def test_tensors_merge_in_place_and_autograd_knows_but_jax_s_arrays_do_not():
    q = torch.randn(1, 2, 9, 8, dtype=torch.bfloat16)
    part = ha.attention(q, q, q, out_dtype=torch.float32, return_stats=True)
    totals = tuple(map(torch.zeros_like, part))
    product = torch.ones(1, requires_grad=True) * totals[0]
    ha.merge_in_place(totals, part)
    assert_close(totals[0], part[0])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()
    with pytest.raises(ha.InvalidArgument, match="cannot be changed in place"):
        ha.merge_in_place(tuple(jnp.zeros(each.shape) for each in part), part)


def test_a_float32_output_of_half_inputs_has_gradients():
    q = torch.randn(1, 2, 9, 8, dtype=torch.float16, requires_grad=True)
    outs = [ha.attention(q, q, q, out_dtype=dtype) for dtype in (None, torch.float32)]
    half, full = (torch.autograd.grad(out.sum(), q)[0] for out in outs)
    assert outs[1].dtype == torch.float32
    assert_close(full, half, "float16")


def test_jax_takes_bf16(rng):
    x = jnp.array(rng.standard_normal((1, 1, 9, 8)), jnp.bfloat16)
    for given in (x, np.asarray(x)):
        out = ha.attention(given, given, given)
        assert out.dtype == jnp.bfloat16
        assert_close(out, attend(x, x, x)[0], "bfloat16")


@pytest.mark.parametrize("dtype", ha._types.NUMPY_TYPES)
def test_jax_s_arrays_of_every_type_are_read_by_their_buffers(dtype, monkeypatch):
    monkeypatch.delattr(ha._kinds._Jax, "view")
    monkeypatch.delattr(ha._kinds.Kind, "view")
    numbers = np.array([[1, 0, 1], [0, 0, 1]], dtype)
    with jax.enable_x64(True):
        table, given = ha.Map((dtype, 3), (dtype, 3)), jnp.array(numbers)
        table.insert(given, given)
        assert_array_equal(np.asarray(table.find(given)[0]), numbers, strict=True)


@pytest.mark.parametrize("change", ["gone", "changed", "guarded", "older"])
def test_jax_s_results_need_none_of_its_private_names(change, monkeypatch):
    table, keys = ha.Map("int32", "int32"), jnp.array([4, 4])
    table.insert([4], [4])
    with monkeypatch.context() as patch:
        if change == "gone":
            patch.delattr(jax, "_src")
        elif change == "changed":
            patch.setattr(jax, "_src", NS(lib=NS(xla_client=NS(batched_device_put=lambda: None))))
        elif change == "older":
            patch.delattr(jax, "enable_x64")
        patch.setitem(ha._kinds.KINDS, type(keys), ha._kinds._Jax())
        with jax.transfer_guard("disallow" if change == "guarded" else "allow"):
            values, found = table.find(keys)
    assert isinstance(values, jax.Array) and (values + found).tolist() == [5, 5]


def test_jax_s_results_take_the_quick_way_while_it_is_there(monkeypatch):
    keys = jnp.array([4, 4])
    monkeypatch.setattr(jax, "device_put", lambda *_, **__: pytest.fail("the slow way"))
    monkeypatch.setitem(ha._kinds.KINDS, type(keys), ha._kinds._Jax())
    assert ha.Set("int32").insert(keys).tolist() == [True, False]


def test_jax_s_keys_may_lie_by_columns():
    keys = jnp.from_dlpack(torch.tensor([[1, 2, 1], [5, 5, 5]], dtype=torch.int32).T)
    assert ha.Index(("int32", 2)).insert(keys)[0].tolist() == [0, 1, 0]


def test_jax_s_results_have_any_number_of_shapes():
    keys, table = np.arange(60, dtype=np.int32), ha.Set("int32")
    for count in [*range(60), 0]:
        assert table.contains(jax.device_put(keys[:count])).shape == (count,)


def test_jax_s_results_lie_on_the_device_of_the_keys():
    script = """
        import hashaccel as ha, jax, numpy as np, pytest
        first, second = jax.devices("cpu")
        keys, whole = np.array([4, 5, 4, 6], np.int32), jax.P("x")
        alone, both = (jax.sharding.Mesh(it, "x") for it in ([second], [first, second]))
        for place, device in (first, first), (second, second), (jax.NamedSharding(alone, whole), second):
            for result in ha.group(jax.device_put(keys, place)):
                assert result.device == device and result.committed
        with pytest.raises(ha.InvalidArgument, match="on one device"):
            ha.group(jax.device_put(keys, jax.NamedSharding(both, whole)))
    """
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], env=environment, check=True)


def test_jax_may_donate_a_result_but_a_donated_or_deleted_array_is_refused():
    index, donate = ha.Index("int32"), jax.jit(lambda x: x + 1, donate_argnums=0)
    assert donate(index.insert(jnp.array([7, 3]))[0]).tolist() == [1, 2]
    for spend in (donate, lambda x: x.delete()):
        keys = jnp.arange(9)
        spend(keys)
        with pytest.raises(RuntimeError, match="deleted or donated"):
            index.insert(keys)
    assert len(index) == 2


def test_a_call_holds_the_memory_of_a_jax_array_that_is_deleted():
    keys, call = jnp.arange(2**23), ha._native.Call(None, "cpu")
    last = ctypes.c_int32.from_address(call.view("keys", keys, None).address + keys.nbytes - 4)
    keys.delete()
    assert last.value == 2**23 - 1


def test_a_call_waits_for_jax_to_compute_its_keys():
    slowly = jax.jit(lambda x: jax.lax.fori_loop(0, 10**4, lambda _, x: x * 3 + 1, x))
    start, table = jnp.arange(10**4), ha.Set("int32")
    table.insert(np.asarray(slowly(start + 1)))
    assert table.contains(slowly(start + 1)).all()


def test_each_thread_has_its_own_64_bit_mode():
    keys = jnp.array([7, 3, 7])

    def groups(is_wide):
        with jax.enable_x64(is_wide):
            results = (np.asarray(ha.group(keys).ids) for _ in range(500))
            return {(ids.dtype.name, *ids.tolist()) for ids in results}

    with ThreadPoolExecutor(4) as pool:
        got = [*pool.map(groups, [False, True] * 2)]
    assert got == [{("int32", 0, 1, 0)}, {("int64", 0, 1, 0)}] * 2


def test_a_map_holds_bf16():
    table, values = ha.Map("int64", torch.bfloat16), torch.tensor([1.5], dtype=torch.bfloat16)
    table.insert(torch.tensor([4]), values)
    assert torch.equal(table.find(torch.tensor([4]))[0], values)
    assert_array_equal(table.find(np.array([4]))[0], np.array([1.5], jnp.bfloat16), strict=True)


def test_jax_never_cuts_a_result_to_32_bits():
    table, keys = ha.Map(jnp.int32, "int64"), jnp.array([1])
    table.insert([1], [2**40])
    with pytest.raises(ha.InvalidArgument, match="set jax_enable_x64"):
        table.pop(keys)
    with jax.enable_x64(True):
        assert table.pop(keys)[0].tolist() == [2**40]


def test_what_has_no_memory_of_its_own_is_refused():
    table = ha.Set("int32")
    with pytest.raises(ha.InvalidArgument, match="outside jit"):
        jax.jit(table.insert)(jnp.array([1]))
    with pytest.raises(ha.InvalidArgument, match="on meta; pass a dense one on the CPU or CUDA"):
        table.insert(torch.empty(3, device="meta"))
    for make in (torch.tensor, jnp.array):
        with pytest.raises(ha.InvalidArgument, match="complex64; pass one of"):
            table.insert(make([1j]))


def test_another_library_s_host_arrays_give_numpy():
    class Other:
        def __init__(self, array):
            self.__dict__.update(array=array)

        def __dlpack__(self, stream=None):
            return self.array.__dlpack__()

        def __dlpack_device__(self):
            return self.array.__dlpack_device__()

    assert ha.group(Other(np.array([4, 0, 5, 0, 4])[::2])).ids.tolist() == [0, 1, 0]


def test_a_pytorch_built_for_another_numpy_gets_every_result(monkeypatch):
    def from_numpy(array):
        raise RuntimeError("Numpy is not available")

    monkeypatch.setattr(torch, "from_numpy", from_numpy)
    monkeypatch.setitem(ha._kinds.KINDS, torch.Tensor, ha._kinds._Torch())
    table, keys = ha.Map("int64", "int64"), torch.tensor([4, 5])
    table.insert([4], [6])
    zero = torch.zeros(1, dtype=torch.uint32)
    results = *table.pop(keys), *ha.group(keys), ha.reserve_slots(*[zero] * 4, bucket_size=1).fill
    assert all(isinstance(each, torch.Tensor) for each in results)
    expected = [[6, 0], [True, False], [0, 1, 2], [0, 1], [0, 1], [1]]
    assert [each.tolist() for each in results] == expected


def test_a_type_that_pytorch_lacks_is_refused(monkeypatch):
    monkeypatch.delattr(torch, "uint64")
    kind = ha._kinds._Torch()
    assert "uint64" not in kind.host(torch.arange(3)).types
    with pytest.raises(ha.InvalidArgument, match="no uint64"):
        kind.new(torch.arange(3), (3,), "uint64", zeroed=False)
