"""The inserts of a breadth-first search of Rubik's cubes, a batch for each depth.

The search itself is done beforehand by sorting. A state is the place of one sticker of each piece.
"""

import itertools
from functools import partial

import torch
from torch import Tensor

from ..contest import HOME, Cases, Contender, Contest, Setup, require_equal
from .field import against_cuco
from .keys import first_rows, numbers
from .table import Shape, Table

Point = tuple[int, ...]

# The pieces' centres lie at -2, 0 and 2, so one coordinate of a sticker is ±3.
_PLACES = [
    (*across[:axis], side, *across[axis:])
    for axis, side in itertools.product(range(3), (-3, 3))
    for across in itertools.product((-2, 0, 2), repeat=2)
]

# The published numbers of states at each depth.
_SMALL = [1, 9, 54, 321, 1847, 9992, 50136, 227536, 870072, 1887748, 623800, 2644, 0]
_STANDARD = [1, 18, 243, 3240, 43239, 574908, 7618438]


def _solved(pieces: int) -> list[int]:
    """The corners come first, and then the edges."""
    sticker = {tuple(max(-2, min(x, 2)) for x in point): at for at, point in enumerate(_PLACES)}
    return [sticker[piece] for piece in sorted(sticker, key=lambda piece: piece.count(0))][:pieces]


def _turned(point: Point, axis: int, side: int, quarters: int) -> Point:
    moved, a, b = list(point), (axis + 1) % 3, (axis + 2) % 3
    for _ in range(quarters if point[axis] * side > 0 else 0):
        moved[a], moved[b] = -moved[b], moved[a]
    return tuple(moved)


def _numbered(states: Tensor) -> Tensor:
    """The same number for equal states."""
    ranks = torch.zeros(len(states), dtype=torch.int64, device=HOME)
    for four in states.view(torch.int32).T:
        ranks = torch.unique(ranks << 32 | four, return_inverse=True)[1]
    return ranks


def _search(pieces: int, sides: tuple[int, ...], counts: list[int], setup: Setup) -> Contest:
    moves = itertools.product(range(3), sides, (1, 2, 3))
    places = [[_PLACES.index(_turned(point, *move)) for point in _PLACES] for move in moves]
    turns = torch.tensor(places, dtype=torch.uint8, device=HOME)
    states = frontier = turns.new_tensor([_solved(pieces)])
    batches, most = [(0, 1)], setup.scaled(40_000_000, 1000)
    for count in counts[1:]:
        if len(states) + len(frontier) * len(turns) > most:
            break
        children = turns[:, frontier.long()].transpose(0, 1).reshape(-1, pieces)
        batches.append((len(states), len(states) + len(children)))
        states = torch.cat((states, children))
        firsts = first_rows(_numbered(states))
        is_new = firsts == numbers(0, len(states))
        frontier = children[is_new[-len(children) :]]
        require_equal("the states at a depth", len(frontier), count)
    keys = states.view(torch.int64).flatten() if pieces == 8 else states

    def enter(table: Table) -> Contender:
        call = table.insert(keys, None, "first", batches)

        def check() -> None:
            flags = call.read()
            if not table.keeps_order:
                # Any row of a new state will do, so its flag is moved to the first.
                flags = torch.bincount(firsts[flags], minlength=len(flags))
            require_equal("the new states", flags.long(), is_new.long())

        return call.checked(check, table.clear)

    return against_cuco(setup, len(keys), Shape("set", pieces, int(is_new.sum())), enter, None)


CASES: Cases = {
    # One corner of a 2x2x2 stays put, so only three faces turn.
    "cubes: all of the 2x2x2": partial(_search, 8, (1,), _SMALL),
    "cubes: the 3x3x3 to depth 6": partial(_search, 20, (1, -1), _STANDARD),
}
