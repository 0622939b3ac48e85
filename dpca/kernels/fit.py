"""From a column's moments to its preprocessing: what to subtract, and what to multiply by."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dpca.kernels.moments import Moments

# What is left of a sum of squares, in float64, when the regressors explain all of it.
CANCELLATION = 1e-13


@dataclass(frozen=True)
class Treatment:
    """How every column is to be prepared. Variable v has the columns from `edges[v]` to `edges[v + 1]`."""

    center: bool
    standardize: bool
    drop_gaps: bool
    degree: int
    edges: np.ndarray
    eps: np.ndarray  # the relative rounding of each variable's values
    gains: np.ndarray  # each variable's factor
    n_samples: int | None = None  # the rows that hold any value, once that is known
    present: np.ndarray | None = None  # which those are, for strips of columns
    unseen: np.ndarray | None = None  # for every column, the squares that the estimates in its gaps lack

    def variables(self, columns: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.edges, columns, side="right") - 1


@dataclass(frozen=True)
class Fit:
    """The prepared column is (x − shift − H·coefficients + offset) × scale. Gaps take the fitted value."""

    columns: np.ndarray
    shift: np.ndarray
    coefficients: np.ndarray
    offset: np.ndarray | None  # the mean, put back for an uncentred analysis
    scale: np.ndarray
    squares: np.ndarray  # the column's sum of squares before scaling
    deviation: np.ndarray | None = None  # of the anomalies, where known

    @property
    def unit(self) -> float:
        """A factor that leaves float32 room to square the prepared columns."""
        return float(safe_factor(np.max(self.scale**2 * self.squares, initial=0)))

    def within(self, span: slice) -> "Fit":
        part = slice(*np.searchsorted(self.columns, [span.start, span.stop]))
        if part == slice(0, len(self.columns)):
            return self
        return replace(self, **{name: v[..., part] for name, v in vars(self).items() if v is not None})


def safe_factor(square: np.ndarray) -> np.ndarray:
    """1 for a sum of squares of ordinary size, else the power of two that brings it near 1."""
    exponent = np.frexp(square)[1]
    return np.ldexp(1.0, np.where(abs(exponent) > 40, -(exponent // 2), 0))


def divisor(n_samples: int, mass: float) -> float:
    """What makes a variance of a sum of squares: n − 1, times the samples' mean weight."""
    return (n_samples - 1) * (mass / max(n_samples, 1))


@dataclass(frozen=True)
class Regression:
    """What each column's moments say, whatever is then done with it. `squares` is what the fit leaves."""

    columns: np.ndarray
    shift: np.ndarray
    coefficients: np.ndarray
    mean: np.ndarray
    squares: np.ndarray
    about_mean: np.ndarray
    mass: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, moments: Moments, degree: int) -> Self:
        mass, coefficients = moments.mass, regress(moments, degree)
        explained = coefficients.conj() * (moments.sums[0] + unexplained(moments, coefficients))
        squares = moments.squares - explained.real.sum(axis=0)
        squares[squares <= CANCELLATION * moments.squares] = 0
        step = moments.sums[0, moments.constant] / np.where(mass > 0, mass, 1)
        about_mean = np.maximum(moments.squares - mass * abs(step) ** 2, 0)
        mean = moments.shift + step
        return cls(
            moments.columns, moments.shift, coefficients, mean, squares, about_mean, mass, moments.counts
        )


def fit_columns(
    found: Regression,
    weights: np.ndarray | None,
    treatment: Treatment,
    n_samples: int,
    mass: float | None = None,
) -> tuple[Fit, dict[str, np.ndarray]]:
    """The fit of each column that is kept, and totals for each variable. `weights` follows the columns.

    `mass` is the total weight of the samples, if that is not their number.
    """
    counts, mean, squares, about_mean = found.mass, found.mean, found.squares, found.about_mean
    mass = n_samples if mass is None else mass

    variable = treatment.variables(found.columns)
    rounding = treatment.eps[variable] ** 2 * (about_mean + counts * abs(mean) ** 2)
    varies = squares > rounding
    rounding = np.minimum(rounding, squares)  # a column adds no more noise than it has variance
    if treatment.unseen is not None:
        squares = squares + varies * treatment.unseen[found.columns]
    scale = treatment.gains[variable] * (1 if weights is None else weights)
    if treatment.standardize:
        scale *= np.sqrt(
            np.divide(divisor(n_samples, mass), squares, out=np.zeros_like(squares), where=varies)
        )
    if not treatment.center:
        squares = squares + mass * abs(mean) ** 2

    kept = found.counts == n_samples if treatment.drop_gaps else np.ones(len(counts), bool)
    per_column = {
        "features": np.ones(len(counts)),
        "constant": ~varies,
        "squares": scale**2 * squares,
        "squares_about_mean": scale**2 * about_mean,
        "rounding": scale**2 * rounding,
    }
    totals = {
        name: np.bincount(variable, values * kept, len(treatment.gains)).astype(float)
        for name, values in per_column.items()
    }
    totals["observed_features"] = np.array(len(counts))
    kept = slice(None) if kept.all() else kept
    offset = None if treatment.center else mean[kept]
    squares = squares[kept]
    deviation = np.sqrt(squares / (mass or 1))
    fit = Fit(
        found.columns[kept],
        found.shift[kept],
        found.coefficients[:, kept],
        offset,
        scale[kept],
        squares,
        deviation,
    )
    return fit, totals


def regress(moments: Moments, degree: int) -> np.ndarray:
    """Least-squares coefficients, one row per regressor."""
    dense = np.arange(moments.normal.shape[1])
    if len(moments.sums) == 1:
        return _solve(moments.normal[0], moments.sums[0], dense, seasons=True)
    # The cycle comes from the base period; its anomalies are then centred and detrended over the record.
    polynomial, harmonics = dense[: degree + 1], np.delete(dense, slice(1, degree + 1))
    cycle = _solve(moments.normal[1], moments.sums[1], harmonics, seasons=True)
    return cycle + _solve(moments.normal[0], unexplained(moments, cycle), polynomial, seasons=False)


def unexplained(moments: Moments, coefficients: np.ndarray) -> np.ndarray:
    """Hᵀ(x − H·coefficients), over the whole record."""
    normal, groups = moments.normal[0], moments.constant
    by_group = normal[0, :groups] * coefficients[:groups] + _dot(normal[:, :groups], coefficients[groups:])
    return moments.sums[0] - np.concatenate([by_group, _dot(normal.swapaxes(0, 1), coefficients)])


def _solve(normal: np.ndarray, sums: np.ndarray, dense: np.ndarray, seasons: bool) -> np.ndarray:
    """Solve for the given dense regressors and, if asked, the seasons, whose block of HᵀH is diagonal."""
    n_groups = normal.shape[1] - len(normal)
    groups = slice(n_groups if seasons else 0)
    if groups.stop:
        dense = dense[1:]  # the seasons span the constant
    counts = np.where(normal[0, groups] > 0, normal[0, groups], 1)
    cross = normal[dense, groups]
    means = sums[groups] / counts

    inner = normal[dense][:, n_groups + dense] - np.einsum("kgc,lgc->klc", cross, cross / counts)
    inverse = np.linalg.pinv(inner.transpose(2, 0, 1), rcond=1e-12, hermitian=True).transpose(1, 2, 0)
    slopes = _dot(inverse, sums[n_groups + dense] - _dot(cross.swapaxes(0, 1), means))

    coefficients = np.zeros_like(sums)
    coefficients[n_groups + dense] = slopes
    if groups.stop:
        seasonal = means - _dot(cross, slopes) / counts
        # The mean is kept in the constant, which also serves a season that a column never saw.
        seen = normal[0, groups] > 0
        coefficients[n_groups] = (seasonal * seen).sum(axis=0) / np.maximum(seen.sum(axis=0), 1)
        coefficients[groups] = (seasonal - coefficients[n_groups]) * seen
    return coefficients


def _dot(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Σᵢ matrices[i, j, c] · vectors[i, c], where one matrix may serve every column c."""
    if matrices.shape[-1] == 1:
        return matrices[..., 0].T @ vectors
    return np.einsum("ijc,ic->jc", matrices, vectors)
