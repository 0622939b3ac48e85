"""Inside a task: from chunks to strips."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle
from math import prod
from typing import Any

import numpy as np

from dpca.blocked.matrix import unmasked
from dpca.errors import DataError, redact
from dpca.kernels.buffers import Buffers, reuse
from dpca.kernels.design import Design
from dpca.kernels.levels import Ground, find_ground
from dpca.kernels.patches import each_row, unbuffered
from dpca.kernels.strip import Strip, compact, scan

RETRY_PAUSES = (0.2, 1.0, 4.0)
Window = tuple[slice, slice]


@dataclass(frozen=True)
class Tile:
    """A window of the matrix: its values, or a function that reads them."""

    window: Window
    source: np.ndarray | Callable[[Buffers, np.ndarray | None, bool], Any]
    axes: tuple[int, ...] = (0, 1)
    place: str = ""
    remote: bool = False

    def read(self, buffers: Buffers, out: np.ndarray | None, search: bool) -> np.ndarray:
        """The values, which may lie on `out`, or on one of the buffers until the next read.

        Without `search`, undeclared fill values and those outside the valid range may be left as they are.
        """
        chunk = self.source
        if callable(chunk):
            can_fill = out is not None and out.flags.c_contiguous and list(self.axes) == sorted(self.axes)
            read = partial(chunk, buffers, out if can_fill else None, search)
            chunk = _read(read, self.place, RETRY_PAUSES if self.remote else ())
        return np.asarray(unmasked(chunk)).transpose(self.axes).reshape(shape_of(self.window))


def _read(source: Callable[[], Any], place: str, pauses: Sequence[float]) -> Any:
    """Read a chunk, trying again after each of the pauses."""
    try:
        return source()
    except Exception as error:  # every store and codec has errors of its own
        if isinstance(error, MemoryError) or (isinstance(error, DataError) and not pauses):
            raise
        if not pauses:
            raise DataError(f"Could not read {place}: {redact(repr(error))}") from None
    time.sleep(pauses[0])
    return _read(source, place, pauses[1:])


@dataclass(frozen=True)
class Recipe:
    """How to make one strip."""

    window: Window
    tiles: Sequence[Tile]
    dtype: np.dtype
    design: Design
    weights: np.ndarray | None


@dataclass(frozen=True)
class Parcel:
    """Results on their way to the tasks that unpack them. Dask sees no size in it, so counts them once."""

    items: Sequence[Any]

    def __getitem__(self, index: int) -> Any:
        return self.items[index]


@dataclass(frozen=True)
class Held:
    """Strips that stay on a worker from pass to pass."""

    strips: list[Strip]

    def __sizeof__(self) -> int:
        return sum(strip.values.nbytes for strip in self.strips)


def shape_of(window: Window) -> tuple[int, int]:
    rows, columns = window
    return rows.stop - rows.start, columns.stop - columns.start


def paste(
    tiles: Sequence[Tile],
    windows: Sequence[Window],
    targets: Sequence[np.ndarray],
    buffers: Buffers,
    search: bool,
) -> None:
    """Read each tile once, and put in each target what falls inside its window."""
    for tile in tiles:
        shares = [
            (target[_inside(shared, window)], _inside(shared, tile.window))
            for window, target in zip(windows, targets, strict=True)
            if (shared := _shared(tile.window, window))
        ]
        is_whole = len(shares) == 1 and shares[0][0].shape == shape_of(tile.window)
        values = tile.read(buffers, shares[0][0] if is_whole else None, search)
        for place, part in shares:
            if not np.may_share_memory(place, values):
                place[...] = values[part]
        del values


def _shared(one: Window, other: Window) -> list[slice]:
    parts = [slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(one, other, strict=True)]
    return parts if all(part.start < part.stop for part in parts) else []


def _inside(part: Sequence[slice], window: Window) -> tuple[slice, ...]:
    return tuple(slice(p.start - w.start, p.stop - w.start) for p, w in zip(part, window, strict=True))


def cut(tiles: Sequence[Tile], windows: Sequence[Window], dtype: np.dtype) -> Parcel:
    """Regroup tiles into new ones."""
    pieces = [np.empty(shape_of(window), dtype) for window in windows]
    paste(tiles, windows, pieces, {}, search=True)
    return Parcel(pieces)


@dataclass
class Bench:
    """Where a task makes its strips, one after another."""

    levelled: bool
    known: Ground | None = None  # from an earlier pass, so that no value need be looked at
    buffers: Buffers = field(default_factory=dict)
    last: Ground | None = None

    def make(self, recipe: Recipe) -> Strip:
        """The strip, on the buffer "strip" unless it is one chunk that can be used as it is."""
        (rows, span), values = recipe.window, self._read(recipe)
        # Memory that is not ours may not be changed, but dropping empty columns makes a copy.
        is_ours = any(np.may_share_memory(values, buffer) for buffer in self.buffers.values())
        ground = self.known
        if ground is None and self.levelled and (is_ours or np.isnan(values[0]).any()):
            self.last = ground = find_ground(values, span, self.last)
        if ground is None:
            keep, counts = scan(values)
            ground = Ground(keep, span.start + keep, None)
        else:
            counts = np.full(len(values), len(ground.keep), np.int32)
        if len(ground.keep) < values.shape[1]:
            kept = reuse(self.buffers, "strip", (len(values), len(ground.keep)), recipe.dtype)
            values, is_ours = compact(values, ground.keep, kept), True
        if (level := ground.level if is_ours else None) is not None:
            with unbuffered():
                each_row(np.subtract, values, level, values)
        return Strip(rows, span, ground.columns, values, counts, recipe.design, recipe.weights, level)

    def _read(self, recipe: Recipe) -> np.ndarray:
        search = self.known is None
        if len(recipe.tiles) == 1 and recipe.tiles[0].window == recipe.window:
            return recipe.tiles[0].read(self.buffers, None, search).astype(recipe.dtype, copy=False)
        values = reuse(self.buffers, "strip", shape_of(recipe.window), recipe.dtype)
        paste(recipe.tiles, [recipe.window], [values], self.buffers, search)
        return values


def stream(recipes: Sequence[Recipe], levelled: bool, known: Ground | None) -> Iterator[Strip]:
    """The strips one by one, each valid until the next. From a remote store, the next is read meanwhile."""
    if not any(tile.remote for tile in recipes[0].tiles):
        yield from map(_bench(recipes, levelled, known).make, recipes)
        return
    benches = cycle([_bench(recipes, levelled, known), _bench(recipes, levelled, known)])
    with ThreadPoolExecutor(1) as reader:
        ahead = reader.submit(next(benches).make, recipes[0])
        for recipe in recipes[1:]:
            strip = ahead.result()
            ahead = reader.submit(next(benches).make, recipe)
            yield strip
        yield ahead.result()


def hold(recipes: Sequence[Recipe], held: Held, levelled: bool) -> Iterator[Strip]:
    """The strips one by one, each on memory of its own, which `held` keeps."""
    bench = Bench(levelled)
    for recipe in recipes:
        held.strips.append(strip := bench.make(recipe))
        bench.buffers.pop("strip", None)
        if "chunk" in bench.buffers and np.may_share_memory(bench.buffers["chunk"], strip.values):
            del bench.buffers["chunk"]
        yield strip


def _bench(recipes: Sequence[Recipe], levelled: bool, known: Ground | None) -> Bench:
    """With room for the largest strip, since the one before it would still be in use as the buffer grew."""
    bench, largest = Bench(levelled, known), max((shape_of(recipe.window) for recipe in recipes), key=prod)
    reuse(bench.buffers, "strip", largest, recipes[0].dtype)
    return bench
