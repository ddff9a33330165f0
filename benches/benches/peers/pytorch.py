"""Runs PyTorch's attention on the tensors in a folder, once for each line of input.

Each line is answered with the seconds of one call. The line `save` also writes the results.
If there is a file `dout`, a call is forward and backward. Files hold float64 values.
"""

import sys
import time
from pathlib import Path

import torch

# OpenMP threads spin for up to 0.2 s after a call, which would slow whatever is timed next.
SPIN_SECONDS = 0.25


def main() -> None:
    folder = Path(sys.argv[1])
    dtype = {"f32": torch.float32, "bf16": torch.bfloat16}[sys.argv[2]]
    heads, kv_heads, queries, keys, size, causal, threads = map(int, sys.argv[3:])
    torch.set_num_threads(threads)

    def load(name: str, kind: torch.dtype, *shape: int) -> torch.Tensor:
        data = bytearray((folder / name).read_bytes())
        return torch.frombuffer(data, dtype=torch.float64).reshape(shape).to(kind)

    q = load("q", dtype, 1, heads, queries, size)
    k, v = (load(name, dtype, 1, kv_heads, keys, size) for name in "kv")
    keep = load("keep", torch.bool, queries, keys) if (folder / "keep").exists() else None
    dout = load("dout", dtype, *q.shape) if (folder / "dout").exists() else None
    if queries == 1 and not causal:
        # As the queries of one head, a group's heads read their keys once, which is faster.
        q = q.reshape(1, kv_heads, heads // kv_heads, size)
    inputs = [tensor.requires_grad_(dout is not None) for tensor in (q, k, v)]

    @torch.inference_mode(dout is None)
    def attend() -> tuple[torch.Tensor, ...]:
        out = torch.nn.functional.scaled_dot_product_attention(
            q, k, v, attn_mask=keep, is_causal=bool(causal), enable_gqa=True
        )
        return (out,) if dout is None else (out, *torch.autograd.grad(out, inputs, dout))

    for request in sys.stdin:
        attend()  # Wakes the threads and warms the caches.
        start = time.perf_counter()
        results = attend()
        seconds = time.perf_counter() - start
        if request.strip() == "save":
            for name, result in zip(("out", "dq", "dk", "dv"), results, strict=False):
                (folder / name).write_bytes(result.detach().double().numpy().tobytes())
        time.sleep(SPIN_SECONDS)
        print(seconds, flush=True)


if __name__ == "__main__":
    main()
