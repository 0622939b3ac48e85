"""`dpca.PCA`: the engine as a scikit-learn estimator."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
import pandas as pd

from dpca.blocked import lazy
from dpca.blocked.blas import blas_threads
from dpca.blocked.matrix import unmasked
from dpca.blocked.resources import local_threads
from dpca.errors import DataError, DpcaWarning, GapError, NoVarianceError, OptionError
from dpca.kernels.patches import PATCH_CELLS
from dpca.kernels.strip import BadCell
from dpca.kernels.thin import centred_times
from dpca.methods.eof import eof
from dpca.methods.likelihood import Normal
from dpca.methods.results.info import Info
from dpca.methods.results.modes import Modes
from dpca.options import Options
from dpca.solvers.diagnostics.dimension import log_evidence
from dpca.solvers.revising.update import error_bounds

try:
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.utils import Tags, check_array, check_random_state
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("dpca.PCA needs scikit-learn 1.6 or later. Run: pip install scikit-learn") from error

_FLOATS = [np.float64, np.float32]
_HAS_NAN = (
    "X contains NaN, or a fill marker such as -999. "
    "Fill the gaps first, or use dpca.eof, which takes masks and has missing=."
)
_HAS_INF = "X contains infinity, or a value that is too large. Remove or replace it."


class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Principal component analysis of NumPy and Dask arrays and of pandas and Dask data frames.

    Features are centred but not scaled. Dask input is read in chunks and gives a Dask array.

    Parameters
    ----------
    n_components
        A count, a fraction of the variance to reach, "mle" for Minka's choice,
        or None for min(n_samples, n_features).
        Those beyond the data's rank are orthonormal and have variance 0.
    whiten
        Give the scores unit variance, except those of variance 0.
    random_state
        Seeds an iteration's start. None is the same as 0.
    solver, tol, max_passes, memory_limit, checkpoint, progress
        As in `dpca.eof`.
    """

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        whiten: bool = False,
        solver: str = Options.solver,
        tol: float = Options.tol,
        random_state: Any = None,
        max_passes: int | None = None,
        memory_limit: int | str | None = None,
        checkpoint: Any = None,
        progress: bool | None = False,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.solver = solver
        self.tol = tol
        self.random_state = random_state
        self.max_passes = max_passes
        self.memory_limit = memory_limit
        self.checkpoint = checkpoint
        self.progress = progress

    def fit(self, X: Any, y: Any = None) -> Self:
        self._fit(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """The scores that the fit found, with no further pass over `X`."""
        scores = self._fit(X)
        scores = da.asarray(scores) if dask.is_dask_collection(X) else np.asarray(scores)
        if beyond_rank := self.n_components_ - scores.shape[1]:
            scores = np.hstack([scores, np.zeros((len(scores), beyond_rank), scores.dtype)])
        return scores / self._scale if self.whiten else scores

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Take in more samples without the old ones. `info_.error` bounds what dropped components cost.

        A fraction or "mle" for `n_components` is settled by the first batch.
        """
        if not hasattr(self, "components_"):
            return self.fit(X)
        self._update(_with_known_rows(self._checked(X, reset=False)))
        return self

    def transform(self, X: Any) -> Any:
        check_is_fitted(self)
        X, vectors = self._checked(X, reset=False), self.components_.T / self._scale
        if dask.is_dask_collection(X):
            return lazy.centred_times(X, self.mean_, vectors)
        cancelled = np.finfo(X.dtype).eps * (abs(self.components_) @ abs(self.mean_))
        with np.errstate(invalid="ignore"):
            if (cancelled <= self.tol * np.sqrt(self.explained_variance_)).all():
                scores = X @ vectors
                scores -= (self._mean @ vectors).astype(scores.dtype)
            else:
                scores = _in_threads(X, self.mean_, vectors)
        if not np.isfinite(scores).all():
            _require_finite(X)
        return scores

    def inverse_transform(self, X: Any) -> Any:
        check_is_fitted(self)
        X = unmasked(X)
        X = _dask_matrix(X) if dask.is_dask_collection(X) else check_array(X, dtype=_FLOATS)
        if X.shape[1] != self.n_components_:
            raise DataError(f"X has {X.shape[1]} columns, but PCA has {self.n_components_} components.")
        patterns = self.components_ * self._scale[:, None]
        if dask.is_dask_collection(X):
            return X @ patterns + self.mean_
        # With the mean as one more pattern, the result is written once.
        return np.hstack([X, np.ones((len(X), 1), X.dtype)]) @ np.vstack([patterns, self.mean_])

    def score_samples(self, X: Any) -> Any:
        """Each sample's log-likelihood under probabilistic PCA, in one pass."""
        law, X = self._law(), _with_known_rows(self._checked(X, reset=False))
        try:
            values = law.log_density(X, Options(memory_limit=self.memory_limit, progress=self.progress))
        except BadCell as cell:
            raise DataError(_HAS_NAN if cell.kind == "gap" else _HAS_INF) from None
        if np.isnan(values).any():
            raise DataError(_HAS_NAN)
        return da.asarray(values) if dask.is_dask_collection(X) else values

    def score(self, X: Any, y: Any = None) -> float:
        """The samples' mean log-likelihood."""
        return float(np.mean(np.asarray(self.score_samples(X))))

    def get_covariance(self) -> np.ndarray:
        return self._law().covariance()

    def get_precision(self) -> np.ndarray:
        return self._law().precision()

    def _law(self) -> Normal:
        check_is_fitted(self)
        variances = np.maximum(self.explained_variance_, self.noise_variance_, dtype=float)
        return Normal(self._mean, self.components_, variances, self.noise_variance_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    @property
    def _scale(self) -> np.ndarray:
        return np.sqrt(np.where(self.whiten & (self.explained_variance_ > 0), self.explained_variance_, 1))

    def _checked(self, X: Any, reset: bool) -> Any:
        X = unmasked(X)
        if not dask.is_dask_collection(X):
            # Whatever reads the values finds NaN and inf, with no pass of its own.
            return validate_data(
                self, X, reset=reset, dtype=_FLOATS, ensure_min_samples=1 + reset, ensure_all_finite=False
            )
        matrix = _dask_matrix(X)
        row = np.zeros((1, matrix.shape[1]))  # stands in for X, which scikit-learn would load
        validate_data(
            self, pd.DataFrame(row, columns=X.columns) if hasattr(X, "columns") else row, reset=reset
        )
        return matrix

    def _fit(self, X: Any) -> Any:
        """Set the fitted attributes, and return the scores of the components within the rank."""
        X = _with_known_rows(self._checked(X, reset=True))
        (n, p), dtype = X.shape, X.dtype if X.dtype == np.float32 else np.float64
        count = self._count(n, p)
        fraction = None if isinstance(self.n_components, str) else self.n_components
        modes = self._solve(X, min(count, n - 1) if count else fraction or min(p, n - 1))
        if modes is None:
            _require_finite(np.asarray(X.max(axis=0)))
            variances, total, scores, mean = np.zeros(0), 0.0, np.zeros((n, 0)), X[0]
        else:
            variances, total, scores = (
                modes.eigenvalues.values,
                modes.total_variance,
                modes._model.scores.data,
            )
            mean = modes._model.fields[0].maps["coefficients"].values[0]
            if self.n_components == "mle":
                count = int(np.argmax(log_evidence(np.pad(variances, (0, p - len(variances))), n))) + 1
                variances, scores = variances[:count], scores[:, :count]
        self._keep(modes, variances, total, np.array(mean, float), n, count or max(1, len(variances)), dtype)
        self._dropped = variances[-1] if len(variances) else 0.0
        return scores.astype(dtype, copy=False)

    def _update(self, X: Any) -> None:
        """Solve for the new rows above a few that stand for the old: the components and the mean's move."""
        before, n, p = self.n_samples_, self.n_samples_ + len(X), X.shape[1]
        mean = (before * self._mean + np.asarray(X.sum(axis=0, dtype=float))) / n
        _require_finite(mean)
        dtype, count = self.components_.dtype, self._count(n, p) or self.n_components_
        kept = self.singular_values_.astype(float)
        rows = np.vstack([kept[:, None] * self.components_, np.sqrt(before) * (self._mean - mean)])
        stack = np.concatenate([(X - mean).astype(dtype), rows.astype(dtype)])
        modes = self._solve(stack, min(count + 1, n - 1, *stack.shape), center=False)

        rest = max(self._total * (before - 1) - kept @ kept, 0) / (n - 1)
        lost = min(self._dropped * (before - 1) / (n - 1), rest)
        if modes is None:
            self._keep(None, np.zeros(0), rest, mean, n, count, dtype)
            return
        shrink = (len(stack) - 1) / (n - 1)
        variances = np.append(modes.eigenvalues.values * shrink, 0)[: count + 1]
        self._keep(modes, variances[:-1], modes.total_variance * shrink + rest, mean, n, count, dtype)
        self._dropped = lost + variances[-1]
        error, angle = error_bounds(variances, lost)
        error, angle = error + modes.info.error[:count], angle + modes.info.angle_error[:count]
        self.info_: Info | None = replace(
            modes.info, error=error, angle_error=angle, center=True, n_samples=n
        )

    def _keep(
        self,
        modes: Modes | None,
        variances: np.ndarray,
        total: float,
        mean: Any,
        n: int,
        count: int,
        dtype: Any,
    ) -> None:
        p = len(mean)
        components = np.zeros((0, p)) if modes is None else modes.components().values[: len(variances)]
        variances = np.pad(variances, (0, count - len(variances)))
        self._mean, self._total = mean, total  # in float64, for partial_fit
        self.n_samples_, self.n_components_ = n, count
        self.mean_ = mean.astype(dtype)
        self.components_ = _completed(components, count).astype(dtype, copy=False)
        self.explained_variance_ = variances.astype(dtype)
        self.explained_variance_ratio_ = (variances / (total or 1)).astype(dtype)
        self.singular_values_ = np.sqrt(variances * (n - 1)).astype(dtype)
        rest = min(n, p) - count
        self.noise_variance_ = max(0.0, total - variances.sum()) / rest if rest else 0.0
        self.info_ = None if modes is None else modes.info

    def _count(self, n: int, p: int) -> int | None:
        """How many components there will be, unless that is left to the data."""
        if n < 2:
            raise DataError(f"PCA needs at least 2 samples, and X has {n}.")
        if self.n_components == "mle":
            if n < p:
                raise OptionError(f"n_components='mle' needs n_samples={n} to be at least n_features={p}.")
            return None
        try:
            wanted = Options.of(n_modes=self.n_components)
        except OptionError as error:
            raise OptionError(str(error).replace("n_modes", "n_components")) from None
        if wanted.count and wanted.count > min(n, p):
            raise OptionError(f"n_components={wanted.count} is more than n_samples={n} or n_features={p}.")
        return None if wanted.fraction else wanted.count or min(n, p)

    def _solve(self, X: Any, n_modes: int | float | None, center: bool = True) -> Modes | None:
        """None if no feature varies."""
        names = ("solver", "tol", "max_passes", "memory_limit", "checkpoint", "progress")
        options = {name: getattr(self, name) for name in names} | {"center": center}
        if not center:
            options["checkpoint"] = None  # the folder belongs to the first fit
        seed = self.random_state or 0
        seed = seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31 - 1)
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "The data has rank", DpcaWarning)
                modes = eof(X, n_modes, dim="sample", weights=None, standardize=False, seed=seed, **options)
        except NoVarianceError:
            return None
        except GapError:
            raise DataError(_HAS_NAN) from None
        except DataError:
            if isinstance(X, np.ndarray):
                _require_finite(X.max(axis=0))
            raise
        if modes.info.masked_features or modes.info.empty_samples:
            raise DataError(_HAS_NAN)
        return modes


def _require_finite(values: np.ndarray) -> None:
    if not np.isfinite(values).all():
        raise DataError(_HAS_NAN if np.isnan(values).any() else _HAS_INF)


def _in_threads(X: np.ndarray, mean: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """`centred_times`, with a share of the rows for each thread."""
    product = partial(centred_times, mean=mean, thin=vectors)
    threads = min(local_threads(), X.size // PATCH_CELLS)
    if threads < 2:
        return product(X)
    with blas_threads(1), ThreadPoolExecutor(threads) as pool:
        return np.concatenate(list(pool.map(product, np.array_split(X, threads))))


def _with_known_rows(X: Any) -> Any:
    return X.copy().compute_chunk_sizes() if np.isnan(X.shape[0]) else X


def _dask_matrix(X: Any) -> da.Array:
    if hasattr(X, "columns"):
        if text := [name for name, dtype in X.dtypes.items() if dtype.kind not in "biuf"]:
            raise DataError(f"The column {text[0]!r} does not hold real numbers. Drop or encode it.")
        X = X.astype(np.float32 if set(X.dtypes) == {np.dtype("f4")} else np.float64).to_dask_array()
    X = da.asarray(X)
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        raise DataError(f"X must be 2-D and real, not {X.ndim}-D {X.dtype}. dpca.eof takes any field.")
    return X


def _completed(components: np.ndarray, count: int) -> np.ndarray:
    """These orthonormal rows, followed by others until there are `count`."""
    rank, p = components.shape
    if rank == count:
        return components
    # Householder's Q is orthonormal even where the columns that it is given are zero.
    basis, _ = np.linalg.qr(np.vstack([components, np.zeros((count - rank, p))]).T)
    return np.vstack([components, basis.T[rank:]])
