"""Register tiles: how many rows and vectors of sums a kernel keeps in registers at once."""

import math
from dataclasses import dataclass

from tvmflow.compiler.schedules.stages import balance, divisors
from tvmflow.compiler.target.vectors import VectorUnit
from tvmflow.domain.instructions import FLOAT32, Instruction

SUMS_IN_FLIGHT = 10
"""About two pipes times their latency: fewer independent sums leave the multipliers waiting."""
LOAD_COST = 1.4
"""The multipliers wait when a step has more than one load for this many multiply-adds."""
ROWS_PER_FETCH = 3
"""A vector of weights comes from beyond the first cache, which takes as long as this many multiply-adds."""
TAIL_COST = 1.02
"""With spare rows, each row is tested before it is stored."""
NARROW_COST, WIDE_VECTORS = 0.2, 4
"""Where the epilogue takes a row's vectors at once, it waits less with each, up to so many."""
EASY_ROWS = 8
"""Each row streams from its own address. More than a cache has ways can evict each other."""
EASY_PANELS = 6
"""So does each vector's panel of weights. With 16 of them, a product of one row takes twice as long."""
MOST_ROWS = 14
MOST_CHOICES = 6


@dataclass(frozen=True)
class Tile:
    rows: int
    vectors: int

    def __str__(self) -> str:
        return f"{self.rows}x{self.vectors}"

    def fits(self, unit: VectorUnit) -> bool:
        """Beside the sums, registers hold the operands of the shorter side, and one of the other."""
        return self.rows * self.vectors + min(self.rows, self.vectors) + 1 <= unit.registers

    @classmethod
    def parse(cls, text: object) -> "Tile":
        return cls(*map(int, str(text).split("x")))


def rank_tiles(
    rows: int,
    spare_rows: int,
    vectors: int,
    unit: VectorUnit,
    *,
    shares_loads: bool,
    column_threads: int = 1,
    instruction: Instruction = FLOAT32,
) -> list[Tile]:
    """Return the tiles that fit the registers, likely fastest first.

    With `shares_loads`, as in a matrix product, a row needs one value and a vector serves every row.
    An instruction that takes several steps at once leaves more of the time to the epilogue.
    """
    steps, work = instruction.steps, instruction.multiplications

    def cost(tile: Tile) -> float:
        sums = tile.rows * tile.vectors
        waste = (
            math.ceil(rows / tile.rows)
            * tile.rows
            / rows
            * (TAIL_COST ** (steps * steps) if rows % tile.rows else 1)
        )
        if shares_loads:
            loads = (tile.rows + 2 * tile.vectors) / sums / work
            loading = LOAD_COST * (tile.rows + tile.vectors) / sums
            waiting = max(work, SUMS_IN_FLIGHT / sums, loading, ROWS_PER_FETCH / tile.rows) / work
            waiting *= 1 + (work > 1) * NARROW_COST / min(tile.vectors, WIDE_VECTORS)
        else:
            # A tile's sums are short, so the next tile's overlap them. Taps and inputs need registers too.
            loads = 1 / tile.rows + tile.vectors / 8
            waiting = max(1.0, (4 / sums) ** 0.5, 2 * sums / unit.registers)
        crowding = 1 + max(0, tile.rows - EASY_ROWS) / 60
        crowding += shares_loads * max(0, tile.vectors - EASY_PANELS) / 20
        return waste * waiting * crowding * (1 + loads / 4) / balance(vectors // tile.vectors, column_threads)

    fitting = [
        Tile(height, width)
        for height in range(1, min(rows, MOST_ROWS) + 1)
        for width in divisors(vectors)
        if math.ceil(rows / height) * height <= rows + spare_rows and Tile(height, width).fits(unit)
    ]
    return sorted(fitting, key=cost)[:MOST_CHOICES]


def tiles_in_one_row(vectors: int, unit: VectorUnit, column_threads: int) -> list[Tile]:
    """For a reduction that reads each value once, and so should read long runs of them."""
    widths = [width for width in reversed(divisors(vectors)) if width <= unit.registers // 2]
    return [Tile(1, n) for n in sorted(widths, key=lambda n: balance(vectors // n, column_threads) < 0.8)][:3]


def matrix_tiles(rows: int, vectors: int, band: int) -> list[Tile]:
    """A matrix unit has registers for the sums of two bands of rows by two vectors."""
    tiles = [Tile(n * band, width) for n in (2, 1) for width in (2, 1) if vectors % width == 0]

    def cost(tile: Tile) -> float:
        loads = 1 / tile.vectors + band / tile.rows
        return math.ceil(rows / tile.rows) * tile.rows * (1 + loads)

    return sorted(tiles, key=cost)
