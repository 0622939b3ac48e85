"""A kernel between a strip's samples and a few landmarks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from dpca.kernels.fit import Fit
from dpca.kernels.forms.samples import row_slabs
from dpca.kernels.patches import PATCH_CELLS, even_slices
from dpca.kernels.strip import Strip
from dpca.kernels.thin import times
from dpca.kernels.workspace import Workspace

BATCH_CELLS = 1 << 22  # of kernel values at once


@dataclass(frozen=True)
class Similarity:
    """A kernel that follows from inner products and squared lengths."""

    name: str
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 1.0

    def of(self, products: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The kernel, in place of the `products` of vectors with these squared lengths."""
        if self.name == "rbf":
            products -= left / 2
            products -= right / 2
            products *= 2 * self.gamma
            np.exp(products, out=products)
        elif self.name == "poly":
            products *= self.gamma
            products += self.coef0
            products **= self.degree
        elif self.name == "cosine":
            for squares in (left, right):
                products /= np.sqrt(np.where(squares > 0, squares, 1))
        return products

    def trace(self, squares: np.ndarray) -> float:
        return float(self.of(squares.astype(float), squares, squares).sum())


@dataclass(frozen=True)
class Landmarks:
    """`points` has a prepared sample in each row. `shift` is taken off each one's kernel values."""

    similarity: Similarity
    points: np.ndarray
    squares: np.ndarray
    shift: np.ndarray

    def astype(self, dtype: np.dtype) -> "Landmarks":
        arrays = (self.points, self.squares, self.shift)
        return Landmarks(self.similarity, *(array.astype(dtype, copy=False) for array in arrays))

    def values(self, products: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """The shifted kernel, in place of the samples' `products` with the landmarks."""
        values = self.similarity.of(products, squares[:, None], self.squares)
        values -= self.shift
        return values


def pick(work: Workspace, strip: Strip, fit: Fit, rows: np.ndarray) -> np.ndarray:
    """Those of the matrix's `rows` that the strip has, prepared."""
    local = _local(rows, strip)
    picked = np.empty((len(local), len(fit.columns)), work.dtype)
    if picked.size:
        for part, slab in row_slabs(work, strip.some_rows(local), fit, fit.scale):
            picked[part] = slab
    return picked


def _local(rows: np.ndarray, strip: Strip) -> np.ndarray:
    return rows[(rows >= strip.rows.start) & (rows < strip.rows.stop)] - strip.rows.start


def add_products(work: Workspace, strip: Strip, fit: Fit, points: np.ndarray) -> None:
    """For strips of columns: add each sample's products with the points, and last its squared length."""
    if work.total is None:
        work.total = np.zeros((len(strip.values), len(points) + 1))
    for rows, slab in row_slabs(work, strip, fit, fit.scale):
        work.total[rows, :-1] += slab @ points.T
        work.total[rows, -1] += np.einsum("ij,ij->i", slab, slab)


def add_own_products(work: Workspace, strip: Strip, fit: Fit, rows: np.ndarray) -> np.ndarray:
    """`add_products` with these rows as the points, which it returns over the columns."""
    points = pick(work, strip, fit, rows)
    add_products(work, strip, fit, points)
    return points.T


def add_given_products(work: Workspace, strip: Strip, fit: Fit, points: np.ndarray) -> None:
    """`add_products` with points over all the matrix's columns."""
    add_products(work, strip, fit, points[:, fit.columns].astype(work.dtype, copy=False))


def moments(
    strips: Iterable[Strip],
    fit: Fit,
    landmarks: Landmarks,
    basis: np.ndarray | None = None,
    block: np.ndarray | None = None,
    rows: np.ndarray | None = None,
) -> tuple[dict, dict]:
    """For strips of rows: the sum and Gram matrix of the kernel values, times `basis` if there is one.

    With a `block`, only the Gram matrix's product with that. With `rows`, only of those.
    """
    work = Workspace(True, landmarks.points.dtype)
    size = len(landmarks.points) if basis is None else basis.shape[1]
    gram = np.zeros((size, size if block is None else block.shape[1]))
    sums, trace = np.zeros(size), np.zeros(())
    for strip in strips:
        if rows is not None:
            if not len(local := _local(rows, strip)):
                continue
            strip = strip.some_rows(local)
        for part, _, squares, values in _batches(work, strip, fit, landmarks):
            if not (present := strip.counts[part] > 0).all():
                values, squares = values[present], squares[present]
            values = values if basis is None else values @ basis
            product = work.array("gram", gram.shape)
            if block is None:
                gram += np.matmul(values.T, values, out=product)
            else:
                images = times(values, block, work.array("images", (len(values), block.shape[1])))
                gram += times(values.T, images, product)
            sums += np.ones(len(values), work.dtype) @ values
            trace += landmarks.similarity.trace(squares)
    return {"gram": gram, "sums": sums, "trace": trace}, {}


def scores(
    work: Workspace, strip: Strip, fit: Fit, landmarks: Landmarks, dual: np.ndarray, regress: bool = False
) -> np.ndarray:
    """For strips of rows: kernel values times `dual`. `regress` adds the anomalies' products with them."""
    found = np.empty((len(strip.values), dual.shape[1]), work.dtype)
    for rows, anomalies, _, values in _batches(work, strip, fit, landmarks):
        times(values, dual, found[rows])
        if regress:
            product = work.array("product", (len(fit.columns), dual.shape[1]))
            work.accumulate(times(anomalies.T, found[rows], product))
    return found


def _batches(work: Workspace, strip: Strip, fit: Fit, landmarks: Landmarks) -> Iterator[tuple]:
    """Some rows, with their unscaled anomalies, their squared lengths and their kernel values."""
    scale, count, similarity = fit.scale.astype(work.dtype), len(landmarks.points), landmarks.similarity
    for rows, anomalies in row_slabs(work, strip, fit, height=max(1, BATCH_CELLS // count)):
        # Two more columns let the product itself make a Gaussian's exponent.
        samples = work.array("samples", (len(anomalies), len(scale) + 2))
        scaled = np.multiply(anomalies, scale, out=samples[:, :-2])
        squares = np.einsum("ij,ij->i", scaled, scaled)
        values = work.array("kernel", (len(samples), count))
        if similarity.name == "rbf":
            samples[:, -2], samples[:, -1] = squares, 1
            np.matmul(samples, _exponent(work, landmarks).T, out=values)
            for band in even_slices(len(values), max(1, PATCH_CELLS // 2 // count)):
                np.subtract(np.exp(values[band], out=values[band]), landmarks.shift, out=values[band])
        else:
            landmarks.values(np.matmul(scaled, landmarks.points.T, out=values), squares)
        yield rows, anomalies, squares, values


def _exponent(work: Workspace, landmarks: Landmarks) -> np.ndarray:
    """What takes (x, |x|², 1) to −γ|x − landmark|². A task makes it once."""
    if "exponent" not in work.buffers:
        ends = np.column_stack([np.ones_like(landmarks.squares), landmarks.squares]) / -2
        work.buffers["exponent"] = np.hstack([landmarks.points, ends])
        work.buffers["exponent"] *= 2 * landmarks.similarity.gamma
    return work.buffers["exponent"]
