"""A map whose keys are spread over the ranks of `torch.distributed`.

Run it with `torchrun --standalone --nproc-per-node 2 sharded_map.py`. It checks its answers against
one map that holds every key.
"""

import hashaccel as ha
import torch
import torch.distributed as dist
from torch import Tensor


class Route:
    """Carries each row of a batch to the rank that owns its key, and answers back to the row."""

    def __init__(self, keys: Tensor) -> None:
        offsets, self.order, _ = ha.partition(keys, dist.get_world_size())
        sent = offsets.diff()
        received = torch.empty_like(sent)
        dist.all_to_all_single(received, sent)
        self.sent, self.received = sent.tolist(), received.tolist()

    def send(self, column: Tensor) -> Tensor:
        there = column.new_empty(sum(self.received))
        dist.all_to_all_single(there, column[self.order], self.received, self.sent)
        return there

    def answer(self, column: Tensor) -> Tensor:
        back = column.new_empty(sum(self.sent))
        dist.all_to_all_single(back, column, self.sent, self.received)
        return torch.empty_like(back).index_copy_(0, self.order, back)


class ShardedMap:
    """Every rank makes each call. It acts as one batch of rank 0's rows, then rank 1's, and so on."""

    def __init__(self) -> None:
        self.shard = ha.Map("int64", "int64")

    def insert(self, keys: Tensor, values: Tensor) -> Tensor:
        route = Route(keys)
        return route.answer(self.shard.insert(route.send(keys), route.send(values)))

    def find(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        route = Route(keys)
        values, found = self.shard.find(route.send(keys))
        return route.answer(values), route.answer(found)


def main() -> None:
    rank, ranks = dist.get_rank(), dist.get_world_size()
    # Every rank draws all of the rows, so that it can check its own.
    keys, values, asked = torch.randint(50_000, (3, 100_001), generator=torch.manual_seed(0))

    def mine(rows: Tensor) -> Tensor:
        return rows.tensor_split(ranks)[rank]

    sharded, whole = ShardedMap(), ha.Map("int64", "int64")
    assert torch.equal(sharded.insert(mine(keys), mine(values)), mine(whole.insert(keys, values)))
    for got, expected in zip(sharded.find(mine(asked)), whole.find(asked), strict=True):
        assert torch.equal(got, mine(expected))
    print(f"rank {rank} of {ranks} is right, and holds {len(sharded.shard)} of {len(whole)} keys")


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main()
    dist.destroy_process_group()
