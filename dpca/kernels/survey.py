"""The first look at strips of rows, before any column's mean is known.

It gathers the moments, and with them a rough product with the covariance, from which a solver starts.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Self

import numpy as np

from dpca.kernels.fit import Fit, safe_factor, unexplained
from dpca.kernels.images import add_product
from dpca.kernels.moments import Moments, measure
from dpca.kernels.products import add_gram
from dpca.kernels.strip import Strip
from dpca.kernels.workspace import Workspace, double

WILD_SHARE = 0.96  # of the mean square about a value that lies five deviations from the mean


@dataclass(frozen=True)
class Probe:
    """What the covariance is multiplied by: `width` random vectors, or the identity if that is None."""

    size: int
    width: int | None
    seed: int
    weights: np.ndarray | None = None
    chosen: np.ndarray | None = None  # instead of random ones

    def vectors(self) -> np.ndarray | None:
        if self.width is None or self.chosen is not None:
            return self.chosen
        vectors = np.random.default_rng(self.seed).random((self.size, self.width), np.float32)
        vectors -= 0.5
        if self.weights is not None:
            vectors *= (self.weights / (self.weights.max() or 1)).astype(np.float32)[:, None]
        return vectors


@dataclass(frozen=True)
class Sketch:
    """Σ (x − mean)ᴴ(x − mean)·probe over some rows. `image` is mean·probe, and `count` their weight."""

    count: np.ndarray
    mean: np.ndarray
    image: np.ndarray
    product: np.ndarray

    def __add__(self, other: Self) -> "Sketch":
        count = self.count + other.count
        share = other.count / (count or 1)
        step, image_step = other.mean - self.mean, other.image - self.image
        product = np.outer(step.conj(), image_step * (share * self.count))
        product += self.product
        product += other.product
        return Sketch(count, self.mean + share * step, self.image + share * image_step, product)


def survey_rows(strips: Iterable[Strip], dtype: np.dtype, probe: Probe | None) -> tuple[dict, dict]:
    counts: list[np.ndarray] = []
    total: dict[str, Any] = {}
    for _, run in groupby(strips, _kind):
        part = _survey_run(run, dtype, probe, counts)
        total = {name: total[name] + value if total else value for name, value in part.items()}
    return total, {"counts": np.concatenate(counts)}


def _kind(strip: Strip) -> tuple[bytes, bool]:
    """Strips of a kind can share a shift. One without any weight has none that suits the others."""
    return strip.columns.tobytes(), strip.design.weights is None or bool(strip.design.weights.any())


def _survey_run(strips: Iterable[Strip], dtype: np.dtype, probe: Probe | None, counts: list) -> dict:
    """Survey strips that share a mask, and so can share a shift and their buffers."""
    work, mass = Workspace(True, dtype), 0.0
    moments = rough = vectors = operand = None
    for strip in strips:
        counts.append(strip.counts)
        mass += strip.design.mass(strip.counts > 0)
        moments = measure(strip, onto=moments)
        if probe is None:
            continue
        if rough is None:
            rough = _rough_fit(moments, mass, strip.values.dtype, one_scale=probe.width is not None)
            if (vectors := probe.vectors()) is not None:
                vectors = vectors[moments.columns]
                operand = (vectors * float(rough.scale)).astype(dtype, copy=False)
        with np.errstate(over="ignore", invalid="ignore"):  # a spoilt sketch only costs a pass
            if operand is None:
                add_gram(work, strip, rough)
            else:
                add_product(work, strip, rough, operand)
    assert moments is not None
    if probe is None or rough is None:
        return {"moments": moments}
    with np.errstate(over="ignore", invalid="ignore"):
        work.settle()
    work.buffers.clear()
    return {
        "moments": moments,
        "sketch": _centred(work.total, moments, mass, rough, vectors, probe.size),
    }


def _rough_fit(moments: Moments, mass: float, dtype: np.dtype, one_scale: bool) -> Fit:
    """About each column's first value, which is often its level. A wild one gives way to the mean so far."""
    step = moments.sums[0, moments.constant] / (mass or 1)
    square = moments.squares / (mass or 1)
    is_wild = abs(step) ** 2 > WILD_SHARE * square
    shift = np.where(is_wild, (moments.shift + step).astype(dtype), moments.shift)
    deviation = np.sqrt(np.maximum(square - is_wild * abs(step) ** 2, 0))
    factors = safe_factor(moments.squares.max(initial=0) if one_scale else moments.squares)
    return Fit(moments.columns, shift, moments.sums[0, :0], None, factors, moments.squares, deviation)


def _centred(
    product: np.ndarray,
    moments: Moments,
    count: float,
    rough: Fit,
    vectors: np.ndarray | None,
    size: int,
) -> Sketch:
    """The sketch, over all columns, of a product that was taken under the rough fit."""
    columns, step = moments.columns, moments.sums[0, moments.constant] / (count or 1)
    mean = np.zeros(size, step.dtype)
    mean[columns] = moments.shift + step
    step = step + (moments.shift - rough.shift)
    product /= rough.scale
    if vectors is None:
        product /= rough.scale[:, None]
    image, image_step = (mean, step) if vectors is None else np.stack([mean[columns], step]) @ vectors
    product -= np.outer(step.conj(), count * image_step)
    if len(columns) < size:
        full = np.zeros((size, len(image)), double(product.dtype))
        full[np.ix_(columns, columns) if vectors is None else columns] = product
        product = full
    return Sketch(np.array(count), mean, image, product)


def prepared_product(sketch: Sketch, moments: Moments, fit: Fit, probe: Probe) -> np.ndarray:
    """The sketch as if it had been taken of the prepared columns. Exact where there are no gaps."""
    places = np.searchsorted(moments.columns, fit.columns)
    coefficients = np.zeros_like(moments.sums[0])
    coefficients[:, places] = fit.coefficients
    sums = moments.sums[0]
    total = sums[moments.constant, None]
    left = np.concatenate([total, coefficients, unexplained(moments, coefficients)])[:, places]
    right = np.concatenate([total / sketch.count, -sums, -coefficients])[:, places]
    if fit.offset is not None:
        left, right = np.vstack([left, fit.offset]), np.vstack([right, sketch.count * fit.offset])

    if (vectors := probe.vectors()) is None:
        product = (sketch.product[np.ix_(fit.columns, fit.columns)] + left.conj().T @ right) * fit.scale
    else:
        product = sketch.product[fit.columns] + left.conj().T @ (right @ vectors[fit.columns])
    return product * fit.scale[:, None]
