"""Causal attention and its gradients, over keys that are spread over the ranks of `torch.distributed`.

Run it with `torchrun --standalone --nproc-per-node 2 sharded_attention.py`. It checks its answers
against one call on every key.
"""

import hashaccel as ha
import torch
import torch.distributed as dist
from torch import Tensor

QUERIES, KEYS = 700, 1001


def from_every_rank(tensor: Tensor) -> list[Tensor]:
    parts = [torch.empty_like(tensor) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, tensor)
    return parts


def forward(q: Tensor, k: Tensor, v: Tensor, plan: ha.Plan) -> tuple[Tensor, Tensor]:
    """The output and statistics over all keys. Only results travel: K and V stay where they are."""
    out, stats = ha.attention(q, k, v, plan, return_stats=True)
    totals = torch.zeros_like(out), torch.zeros_like(stats)
    for part in zip(from_every_rank(out), from_every_rank(stats), strict=True):
        ha.merge_in_place(totals, part)
    return totals


def main() -> None:
    rank, ranks = dist.get_rank(), dist.get_world_size()
    # Every rank draws all of the keys, so that it can check its answers.
    torch.manual_seed(0)
    (q, dout), (all_k, all_v) = torch.randn(2, 1, 4, QUERIES, 32), torch.randn(2, 1, 2, KEYS, 32)
    mine = slice(KEYS * rank // ranks, KEYS * (rank + 1) // ranks)
    k, v = all_k[:, :, mine], all_v[:, :, mine]

    # A shard counts its keys from 0, so its diagonal moves.
    plan = ha.Mask(causal=True, offset=KEYS - QUERIES - mine.start).plan(q, k)
    out, stats = forward(q, k, v, plan)
    # Given the merged result, backward gives this shard's dK and dV, and its share of dQ.
    gradients = ha.attention_backward(q, k, v, out, stats, dout, mask=plan)
    dist.all_reduce(gradients.q)

    inputs = [each.clone().requires_grad_() for each in (q, all_k, all_v)]
    whole = ha.attention(
        inputs[0], inputs[1], inputs[2], ha.Mask(causal=True, offset="bottom_right")
    )
    dq, dk, dv = torch.autograd.grad(whole, inputs, dout)
    torch.testing.assert_close((out, *gradients[:3]), (whole, dq, dk[:, :, mine], dv[:, :, mine]))
    print(f"rank {rank} of {ranks} is right, and holds {k.shape[2]} of {KEYS} keys")


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main()
    dist.destroy_process_group()
