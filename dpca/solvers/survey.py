"""The first pass: masks, means, regressions and variances, and a start for the solver."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dpca.blocked.graphs import Kernel
from dpca.blocked.matrix import float_type
from dpca.blocked.passes import Passes
from dpca.errors import DataError, NoVarianceError
from dpca.kernels.fit import Regression, Treatment, divisor, fit_columns
from dpca.kernels.levels import fitted_ground
from dpca.kernels.strip import BadCell
from dpca.kernels.survey import Probe, prepared_product, survey_rows
from dpca.options import Options
from dpca.solvers.costs import Method
from dpca.solvers.covariance import Covariance
from dpca.solvers.head_start import head_start


@dataclass(frozen=True)
class Survey:
    """`start` is near the Gram matrix, its triangular factor, or its product with a random block."""

    covariance: Covariance
    counts: np.ndarray  # of each row's values
    totals: dict[str, np.ndarray]  # for each variable, before its gain
    start: np.ndarray | None

    @property
    def n_samples(self) -> int:
        return int(np.count_nonzero(self.counts))

    @property
    def mass(self) -> float:
        """The total weight of the samples."""
        return _mass(self.covariance, self.counts)

    @property
    def divisor(self) -> float:
        """What makes variances of the sums of squares: n − 1, unless weights fell on empty samples."""
        return divisor(self.n_samples, self.mass)

    @property
    def n_features(self) -> int:
        return int(self.totals["features"].sum())

    @property
    def n_gaps(self) -> int:
        return self.n_samples * int(self.totals["observed_features"]) - int(self.counts.sum(dtype=np.int64))

    def sum(self, name: str) -> float:
        return float(self.totals[name] @ self.covariance.treatment.gains**2)


def survey(passes: Passes, method: Method, options: Options, unseen: np.ndarray | None = None) -> Survey:
    """`options.standardize` must be settled: False, True or "variable"."""
    matrix = passes.tiles.matrix
    assert matrix.design is not None
    treatment = Treatment(
        center=options.center,
        standardize=options.standardize != "variable" and bool(options.standardize),
        drop_gaps=options.missing == "drop",
        degree=matrix.design.degree,
        edges=np.array([panel.start for panel in matrix.panels]),
        eps=np.array([np.finfo(float_type(panel.array.dtype)).eps for panel in matrix.panels], float),
        gains=np.ones(len(matrix.panels)),
        unseen=unseen,
    )
    look = _look_at_rows if method.by_rows else _look_at_columns
    return look(Covariance(passes, treatment, None, options.max_passes), method, options)


def _look_at_rows(covariance: Covariance, method: Method, options: Options) -> Survey:
    matrix = covariance.passes.tiles.matrix
    width = None if method.direct else method.block
    probe = Probe(matrix.shape[1], width, options.seed, None if method.direct else matrix.weights)

    def kernel(chosen: np.ndarray | None) -> Kernel:
        sketched = None if method.solver == "tsqr" else replace(probe, chosen=chosen)
        return partial(survey_rows, dtype=np.dtype(method.dtype), probe=sketched)

    chosen = head_start(covariance, method, probe) if method.sampled else None
    result = covariance.passes.run("survey", kernel, chosen, levelled=True)
    probe = replace(probe, chosen=result.operand)
    moments, counts = result.total["moments"], result.blocks["counts"]
    n_samples = _require_samples(counts)
    weights = None if matrix.weights is None else matrix.weights[moments.columns]

    regression = Regression.of(moments, covariance.treatment.degree)
    fit, totals = fit_columns(regression, weights, covariance.treatment, n_samples, _mass(covariance, counts))
    found = Survey(covariance, counts, totals, None)
    _check(
        found,
        options,
        row=int(np.argmin(np.where(counts > 0, counts, counts.max()))),
        columns=moments.columns,
    )
    gains = _gains(found, options)
    fit = replace(fit, scale=fit.scale * gains[covariance.treatment.variables(fit.columns)])
    start = None
    # The sketch filled gaps roughly: good enough to iterate from, but not to be taken for the Gram matrix.
    if "sketch" in result.total and not (method.direct and options.missing == "mean" and found.n_gaps):
        with np.errstate(over="ignore", invalid="ignore"):
            start = prepared_product(result.total["sketch"], moments, fit, probe)
        start = start if np.isfinite(start).all() else None
    is_whole = counts.all() and (options.missing == "drop" or not found.n_gaps)
    ground = fitted_ground(fit, matrix.dtype) if is_whole and covariance.passes.view is None else None
    return Survey(replace(covariance.knowing(gains=gains), fit=fit, ground=ground), counts, totals, start)


def _look_at_columns(covariance: Covariance, method: Method, options: Options) -> Survey:
    dtype = np.dtype(method.dtype)
    if options.standardize == "variable" and len(covariance.treatment.gains) > 1:
        result = covariance.sweep("survey", lambda _: None, dtype)
    elif method.direct:
        result = covariance.gram(dtype) if method.solver == "gram" else covariance.triangle(dtype)
    else:
        probe = Probe(covariance.size, method.block, options.seed)

        def step(chosen: np.ndarray | None) -> Callable:
            return covariance.probing(replace(probe, chosen=chosen).vectors(), dtype)

        chosen = head_start(covariance, method, probe) if method.sampled else None
        result = covariance.sweep("survey", step, dtype, chosen)
        if "product" in result.total:
            result.total["product"] = covariance.scaled(result.total["product"])
    totals = dict(result.total)
    counts, start = totals.pop("counts"), totals.pop("product", None)
    n_samples = _require_samples(counts)
    seen, fewest, columns = result.blocks["coverage"].T
    covariance = covariance.knowing(n_samples=n_samples, present=counts > 0)
    column = int(columns[np.argmin(fewest)])

    if options.missing != "raise" and (seen < n_samples).any():
        # Some strips took a gap across all their columns for an empty sample.
        totals = covariance.sweep("survey", lambda _: None, dtype).total
        start = None
    found = Survey(covariance, counts, totals, getattr(start, "factor", start))
    _check(found, options, column=column)
    gains = _gains(found, options)
    if found.start is not None and gains[0] != 1:
        found = replace(found, start=found.start * gains[0] ** (1 if method.solver == "tsqr" else 2))
    return replace(found, covariance=covariance.knowing(gains=gains))


def _mass(covariance: Covariance, counts: np.ndarray) -> float:
    design = covariance.passes.tiles.matrix.design
    assert design is not None
    return design.mass(counts > 0)


def _require_samples(counts: np.ndarray) -> int:
    n_samples = int(np.count_nonzero(counts))
    if n_samples < 2:
        cause = "only one sample has any value" if n_samples else "every value is missing (NaN)"
        raise DataError(f"There is nothing to analyse: {cause}.")
    return n_samples


def _check(
    found: Survey,
    options: Options,
    row: int | None = None,
    column: int | None = None,
    columns: np.ndarray | None = None,
) -> None:
    """Refuse what cannot be analysed. If there are gaps, the row or column given has one."""
    if found.n_gaps and options.missing == "raise":
        among = np.flatnonzero(found.counts) if columns is None else columns
        raise BadCell("gap", row, column, found.n_gaps, among)
    if not found.n_features:
        raise DataError("Every feature has a gap, so missing='drop' leaves none. Try missing='mean'.")
    if found.totals["constant"].sum() == found.n_features and (options.center or options.standardize is True):
        removed = " once the seasonal cycle and trend are removed" * bool(
            options.detrend or options.deseasonalize
        )
        raise NoVarianceError(f"There is no variance to analyse: every feature is constant{removed}.")
    if not found.totals["squares"].any():
        raise NoVarianceError(
            "There is no variance to analyse: every feature is constant or has a weight of 0."
        )


def _gains(found: Survey, options: Options) -> np.ndarray:
    totals = found.totals
    gains = np.ones(len(totals["squares"]))
    if options.standardize == "variable":
        varies = totals["squares"] > totals["rounding"]
        gains = np.sqrt(np.divide(found.divisor, totals["squares"], out=0 * gains, where=varies))
    return gains
