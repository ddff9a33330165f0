"""Attention and its gradients, against PyTorch's own in f64."""

import hashaccel as ha
import pytest
import torch
from hashaccel.torch import scaled_dot_product_attention as ours
from reference import assert_close
from torch.nn.attention.bias import causal_lower_right, causal_upper_left
from torch.nn.functional import scaled_dot_product_attention as theirs

Q, K, V = (2, 4, 19, 8), (2, 4, 33, 8), (2, 4, 33, 6)
KEEP = torch.rand(2, 1, 19, 33, generator=torch.Generator().manual_seed(0)) < 0.5
KEEP[0, 0, 3] = False


def compare(function, reference, shapes, dtype=torch.float32, **options):
    """The outputs, and the gradient of every input."""
    torch.manual_seed(0)
    inputs = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]
    exact = [each.detach().double().requires_grad_() for each in inputs]
    out, expected = function(*inputs, **options), reference(*exact, **options)
    assert out.dtype == dtype
    assert_close(out, expected, dtype)
    dout = torch.randn_like(out)
    out.backward(dout)
    expected.backward(dout.double())
    for given, wanted in zip(inputs, exact, strict=True):
        assert_close(
            given.grad, wanted.grad if wanted.grad.norm() > 1e-9 else 0 * given, dtype, 2.5
        )


CASES = {
    "plain": ((Q, K, V), {}),
    "causal, scaled": ((Q, K, V), {"is_causal": True, "scale": 0.2}),
    "boolean mask": ((Q, K, V), {"attn_mask": KEEP}),
    "boolean mask of two axes": ((Q, K, V), {"attn_mask": KEEP[1, 0]}),
    "boolean mask of queries": ((Q, K, V), {"attn_mask": KEEP[..., :1]}),
    "lower right": ((Q, K, V), {"attn_mask": causal_lower_right(19, 33)}),
    "upper left": ((Q, K, V), {"attn_mask": causal_upper_left(19, 33)}),
    "bias": ((Q, K, V, (2, 4, 19, 33)), {}),
    "bias of two axes": ((Q, K, V, (19, 33)), {}),
    "bias of keys": ((Q, K, V, (2, 1, 1, 33)), {}),
    "bias of queries": ((Q, K, V, (4, 19, 1)), {}),
    "grouped heads": ((Q, (2, 2, 33, 8), (2, 2, 33, 6), (4, 19, 33)), {"enable_gqa": True}),
    "unlike groups": ((Q, (2, 2, 33, 8), (2, 1, 33, 6)), {"enable_gqa": True}),
    "shared keys": ((Q, (1, 1, 33, 8), (33, 6)), {}),
    "shared queries": (((1, 1, 19, 8), K, V), {}),
    "two axes": ((Q[2:], K[2:], V[2:]), {}),
    "three axes": ((Q[1:], K[1:], V[1:], (4, 1, 33)), {}),
    "five axes": (((3, *Q), (1, *K), V, (3, 1, 1, 19, 33)), {}),
    "no queries": (((2, 4, 0, 8), K, V), {}),
    "no batch": (((0, *Q[1:]), (0, *K[1:]), (0, *V[1:])), {}),
}


@pytest.mark.parametrize("name", CASES)
def test_the_replacement_takes_pytorch_s_arguments(name):
    compare(ours, theirs, CASES[name][0], **CASES[name][1])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_halves_are_within_their_tolerance(dtype):
    compare(ours, theirs, CASES["grouped heads"][0], dtype, enable_gqa=True)


def test_autocast_chooses_the_type():
    x = torch.randn(Q)
    with torch.autocast("cpu"):
        out = ours(x, x, x)
    assert out.dtype == torch.bfloat16
    assert_close(out, theirs(*[x.bfloat16().double()] * 3), out.dtype)


def test_mistakes_are_refused_by_name():
    q, k = torch.ones(Q), torch.ones(2, 2, 33, 8)
    with pytest.raises(ha.Unsupported, match="dropout_p is 0.1"):
        ours(q, q, q, dropout_p=0.1)
    with pytest.raises(ha.InvalidArgument, match="pass enable_gqa=True"):
        ours(q, k, k)
    with pytest.raises(ha.InvalidArgument, match="attn_mask is torch.int64; pass bool"):
        ours(q, q, q, torch.ones(19, 19, dtype=torch.int64))
    with pytest.raises(ha.InvalidArgument, match="f32"):
        ours(*[q.double()] * 3)


def layer(attend):
    def run(q, k, v, bias):
        biased = attend(2 * q.transpose(1, 2), k, v, bias, enable_gqa=True)
        return biased + attend(q.transpose(1, 2), k, v, is_causal=True, enable_gqa=True)

    return run


@pytest.mark.parametrize(("backend", "dynamic"), [("inductor", False), ("aot_eager", True)])
def test_it_compiles_into_one_graph(backend, dynamic):
    torch.compiler.reset()
    compiled = torch.compile(layer(ours), fullgraph=True, backend=backend, dynamic=dynamic)
    for keys in (33, 50)[: 1 + dynamic]:
        shapes = (3, 19, 4, 8), (3, 2, keys, 8), (3, 2, keys, 6), (4, 1, keys)
        compare(compiled, layer(theirs), shapes)


@pytest.mark.parametrize("bias", [(2, 4, 19, 33), (33,), (19, 1)])
def test_attention_is_differentiable_in_all_of_its_inputs(bias, device):
    def function(q, k, v, bias, sinks):
        return ha.attention(q, k, v, ha.Mask(keep=KEEP), bias, 0.5, 3.0, sinks=sinks, device=device)

    def reference(q, k, v, bias, sinks):
        scores = 3 * torch.tanh(q @ k.repeat_interleave(2, 1).mT / 6) + bias
        scores = scores.masked_fill(~KEEP, -torch.inf), sinks[:, None, None].expand(2, 4, 19, 1)
        return torch.cat(scores, 3).softmax(3)[..., :-1] @ v.repeat_interleave(2, 1)

    compare(function, reference, (Q, (1, 2, 33, 8), (2, 2, 33, 6), bias, (4,)))


def test_packed_sequences_are_differentiable():
    starts = torch.tensor([0, 20, 30])

    def packed_keys(q, k, v):
        return ha.attention(q, k, v, ha.Mask(packed_keys=(starts, 20)))

    def by_entry(q, k, v):
        entries = enumerate((slice(20), slice(20, 30)))
        return torch.stack([theirs(q[at], k[0, :, keys], v[0, :, keys]) for at, keys in entries])

    compare(packed_keys, by_entry, (Q, (1, *K[1:]), (1, *V[1:])))

    def packed_queries(q, k, v):
        return ha.attention(q, k, v, ha.Mask(packed_queries=(starts, 20)))

    compare(packed_queries, theirs, ((1, 4, 30, 8), (1, *K[1:]), (1, *V[1:])))


def test_a_gradient_is_never_dropped_or_wrong_in_silence():
    x = torch.randn(Q, requires_grad=True)
    plan = ha.Mask(causal=True).plan(x, x)
    part = ha.attention(x, x, x, plan, return_stats=True)
    with pytest.raises(ha.Unsupported, match="merge has no gradient"):
        ha.merge(part, part)
    with pytest.raises(ha.Unsupported, match="alibi has no gradient"):
        ha.attention(x, x, x, alibi=torch.ones(4, requires_grad=True))
    with pytest.raises(ha.Unsupported, match="pages has no gradient"):
        ha.attention(x, x, x, page_table=[[0], [1]])
    plan.update(ha.Mask(), x, x)
    with pytest.raises(ha.InvalidArgument, match="plan was updated"):
        part[0].sum().backward()
    with torch.no_grad():
        assert_close(ha.merge(part, part)[0], part[0])


@pytest.mark.filterwarnings("error:Dynamo")
def test_attention_runs_between_compiled_graphs():
    function = torch.compile(lambda q, k, v: ha.attention(2 * q, k, v), backend="aot_eager")
    compare(function, lambda q, k, v: theirs(2 * q, k, v), (Q, K, V))
