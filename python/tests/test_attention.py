"""Attention on NumPy arrays, against its definition."""

import hashaccel as ha
import numpy as np
import pytest
from reference import assert_close, attend

RANDOM = np.random.default_rng(1)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


Q, K, V, BIAS = normal(2, 4, 19, 8), normal(2, 2, 45, 8), normal(2, 2, 45, 5), normal(2, 4, 19, 45)
i, j = np.ogrid[:19, :45]
KEEP, LENGTHS = RANDOM.random((2, 1, 19, 45)) < 0.5, np.array([45, 30])
Q_IDS, KV_IDS = RANDOM.integers(-1, 3, (2, 19)), RANDOM.integers(-1, 3, (2, 45), np.int32)
STARTS, BLOCKS = RANDOM.integers(0, 12, (2, 45)), RANDOM.random((3, 5)) < 0.6
SEGMENTS = (Q_IDS[:, None, :, None] == KV_IDS[:, None, None]) & (KV_IDS[:, None, None] >= 0)


def each(numbers):
    return np.reshape(numbers, (-1, 1, 1, 1))


def top(count, by, keep=True):
    by = np.where(keep, by, -np.inf)
    return keep & (by >= np.sort(by)[..., -count, None])


MASKS = {
    "none": ({}, True),
    "top left": ({"causal": True, "offset": "top_left"}, j <= i),
    "bottom right": ({"causal": True, "offset": "bottom_right"}, j <= i + 26),
    "number": ({"causal": True, "offset": -3}, j <= i - 3),
    "per entry": ({"causal": True, "offset": [2, 9]}, j <= i + each([2, 9])),
    "window": ({"window": (2, 0), "offset": 0}, (i - 2 <= j) & (j <= i)),
    "lengths": ({"q_lengths": [7, 19], "kv_lengths": LENGTHS}, (i < each([7, 19])) & (j < each(LENGTHS))),
    "segments": ({"segments": (Q_IDS, KV_IDS)}, SEGMENTS),
    "spans": ({"spans": (STARTS, STARTS + 6)}, abs(i - STARTS[:, None, None] - 2.5) < 3),
    "keep": ({"keep": KEEP}, KEEP),
    "bits": ({"keep_bits": np.packbits(KEEP, 3, bitorder="little")}, KEEP),
    "draft": ({"keep": KEEP[..., 40:], "key_starts": [40, 40]}, KEEP | (j < 40)),
    "blocks": ({"blocks": (BLOCKS, (7, 10))}, BLOCKS[i // 7, j // 10]),
    "top k": ({"top_k": 6}, top(6, BIAS)),
    "top k by": ({"top_k": 6, "top_k_bias": -BIAS}, top(6, -BIAS)),
}  # fmt: skip


@pytest.mark.parametrize("name", MASKS)
def test_each_part_of_a_mask_keeps_its_pairs(name):
    mask, expected = ha.Mask(**MASKS[name][0]), attend(Q, K, V, MASKS[name][1], BIAS)[0]
    assert_close(ha.attention(Q, K, V, mask, BIAS), expected)
    assert_close(ha.attention(Q, K, V, mask.plan(Q, K, BIAS), BIAS), expected)


def test_the_parts_combine(device):
    mask = ha.Mask(
        causal=True,
        offset="bottom_right",
        window=(25, None),
        kv_lengths=LENGTHS,
        keep=KEEP,
        segments=(Q_IDS, KV_IDS),
        top_k=2,
    )
    diagonal = i + each(LENGTHS) - 19
    keep = (j <= diagonal) & (j >= diagonal - 25) & KEEP & SEGMENTS
    expected = attend(Q, K, V, top(2, BIAS, keep), BIAS)[0]
    out = ha.attention(Q, K, V, mask=mask, bias=BIAS, scale=None, softcap=None, device=device)
    assert_close(out, expected)
    plan = mask.plan(Q, K, bias=BIAS, device=device)
    assert plan.device.name == f"{device}:0"
    assert_close(ha.attention(Q, K, V, mask=plan, bias=BIAS), expected)


@pytest.mark.parametrize("scale", [0, 0.7])
def test_scores_take_every_option(scale):
    slopes, sinks = abs(normal(4)) / 8, normal(4)
    out, stats, lse = ha.attention(
        *(Q, K, V, ha.Mask(offset=3), None, scale, 2.0),
        alibi=slopes,
        sinks=sinks,
        return_stats=True,
        return_lse=True,
    )
    expected = attend(Q, K, V, True, -slopes[:, None, None] * abs(i + 3 - j), scale, 2.0, sinks)
    assert_close(out, expected[0])
    assert_close(lse, expected[1])
    assert_close(stats[..., 0] + np.log(stats[..., 1]), expected[1])


def test_any_strides_ranks_and_halves_are_taken(device):
    q, k = Q.swapaxes(1, 2).copy().swapaxes(1, 2), K[:1, :, ::-1]
    v = np.broadcast_to(V[:1, :1], (1, 2, 45, 5))
    assert_close(ha.attention(q, k, v, device=device), attend(q, k, v)[0])
    assert_close(ha.attention(Q[0, 0], K[0, 0], V[0, 0], device=device), attend(Q, K, V)[0][0, 0])
    halves = [array.astype(np.float16) for array in (Q, K, V)]
    out = ha.attention(*halves, device=device)
    assert out.dtype == np.float16
    assert_close(out, attend(*halves)[0], "float16")


def test_no_keys_give_zeros_and_no_queries_nothing():
    assert_close(ha.attention(Q, K[:, :, :0], V[:, :, :0]), np.zeros((2, 4, 19, 5)))
    assert ha.attention(Q[:, :, :0], K, V).shape == (2, 4, 0, 5)


def test_packed_queries_attend_to_pages():
    pages = [array.reshape(2, 2, 5, 9, -1).swapaxes(1, 2).reshape(10, 2, 9, -1) for array in (K, V)]
    table = 9 - np.arange(10).reshape(2, 5)
    mask = ha.Mask(packed_queries=([0, 5, 17], 12), kv_lengths=[40, 30])
    expected = np.zeros((1, 4, 19, 5))
    expected[:, :, :5] = attend(Q[:1, :, :5], K[:1], V[:1], j < 40)[0]
    expected[:, :, 5:17] = attend(Q[:1, :, 5:17], K[1:], V[1:], j < 30)[0]
    k, v = (array[::-1] for array in pages)
    for given in (mask, mask.plan(Q[:1], k, paged_keys=40)):
        assert_close(ha.attention(Q[:1], k, v, given, page_table=table, paged_keys=40), expected)


def test_a_plan_is_updated_and_shows_its_tiles():
    q = normal(1, 1, 600, 4)
    plan = ha.Mask(causal=True).plan(q[:, :, :9], q[:, :, :9], max_queries=600, max_keys=600)
    plan.update(ha.Mask(causal=True), q, q)
    assert_close(ha.attention(q, q, q, plan), attend(q, q, q, np.tri(600, dtype=bool))[0])
    tiles, states = plan.tiles(), plan.tile_map()
    assert (states[0, -1], states[0, 0], states[-1, 0]) == (0, 1, 2)
    assert np.bincount(states.ravel()).tolist() == [tiles.empty, tiles.partial, tiles.full]


def test_parts_merge_into_the_whole(device):
    a, b = (
        ha.attention(Q, K[:, :, keys], V[:, :, keys], return_stats=True)
        for keys in (slice(20), slice(20, None))
    )
    out, stats = ha.merge(a, b, device=device)
    assert_close(out, attend(Q, K, V)[0])
    assert_close(stats, ha.attention(Q, K, V, return_stats=True)[1])


def test_parts_of_half_inputs_add_up_in_place_in_float32(device):
    q, k, v = (each.astype(np.float16) for each in (Q, K, V))
    whole, stats, lse = ha.attention(
        q, k, v, out_dtype="float32", return_stats=True, return_lse=True
    )
    assert whole.dtype == np.float32 and (whole != whole.astype(np.float16)).any()
    assert_close(whole, attend(q, k, v)[0], "float16")
    parts = [
        ha.attention(q, k[:, :, keys], v[:, :, keys], return_stats=True)
        for keys in (slice(20), slice(20, None))
    ]
    totals = np.zeros_like(whole, order="F"), np.zeros_like(stats)
    for part in parts:
        ha.merge_in_place(totals, part, device=device)
    assert_close(totals[0], whole, "float16")
    assert_close(totals[1], stats)
    merged = ha.merge(*parts, out_dtype=np.float32, return_lse=True, device=device)
    assert merged[0].dtype == np.float32 and ha.merge(*parts)[0].dtype == np.float16
    assert_close(merged[0], totals[0])
    assert_close(merged[2], lse)


def test_gradients_of_half_inputs_may_be_float32():
    q, k, v = (each.astype(np.float16) for each in (Q, K, V))
    out, stats = ha.attention(q, k, v, return_stats=True)
    half, full = (
        ha.attention_backward(q, k, v, out, stats, out, dtype=t) for t in (None, "float32")
    )
    for rounded, exact in zip(half[:3], full[:3], strict=True):
        assert (rounded.dtype, exact.dtype) == (np.float16, np.float32)
        assert_close(rounded, exact, "float16")


def test_gradients_match_differences_of_the_definition(device):
    given = {"q": Q, "k": K, "v": V, "bias": BIAS[:, :, :1], "sinks": normal(4)}
    options, dout = {"mask": ha.Mask(keep=KEEP), "device": device}, normal(2, 4, 19, 5)
    out, stats = ha.attention(**given, **options, return_stats=True)
    gradients = ha.attention_backward(
        **given, **options, out=out, stats=stats, dout=dout, deterministic=True
    )
    for name, gradient in gradients._asdict().items():
        step = 1e-5 * (gradient + normal(*gradient.shape) / 4).astype(np.float64)
        up, down = (attend(**given | {name: given[name] + s}, keep=KEEP)[0] for s in (step, -step))
        assert_close(np.sum(gradient * step), np.sum((up - down) * dout) / 2, times=2.5)


def test_a_call_names_its_path():
    assert ha.attention_path(Q, K, V, device="cpu/isa=portable").name == "portable"
    path = ha.attention_path(Q, K, V, dout=normal(2, 4, 19, 5), device="vulkan/attention=tensor")
    assert path.name == "portable" and "f32" in path.reason
    with pytest.raises(ha.InvalidArgument, match="dout has shape"):
        ha.attention_path(Q, K, V, dout=Q)
    with pytest.raises(ha.Unsupported, match="this device has: portable, tensor"):
        ha.Device("vulkan/attention=mma")
