"""The modes of Z = [T₁A, T₂A, …]: the prepared matrix A under linear maps along time, side by side.

Z is never formed. The iteration runs on the time side, where ZZᴴ = Σ Tₗ·AAᴴ·Tₗᴴ, so the maps act on a few
series in the client and the passes see only A, however it is chunked.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dpca.errors import DataError, OptionError
from dpca.kernels.patches import even_slices
from dpca.kernels.products import principal_directions
from dpca.kernels.travelling import filters
from dpca.kernels.workspace import double
from dpca.solvers import planner
from dpca.solvers.prepared import Columns, Prepared
from dpca.solvers.ritz import Goal
from dpca.solvers.solve import Solution
from dpca.solvers.views import View

WIDEST = 512  # real vectors in one pass; beyond that, reading is a small part of the cost
SPARE_VECTORS = 6
START_WIDTH = 1024  # of the filtered sketch that the iteration starts from


@dataclass(frozen=True)
class Filter:
    """Z's parts: `rows` is A's row for each (member, step), and Z has `length` steps for each member.

    `forward` takes series over (member, step, part, k) to Σ Tₗxₗ. `backward` is its adjoint.
    """

    rows: np.ndarray
    length: int
    parts: int
    forward: Callable[[np.ndarray], np.ndarray]
    backward: Callable[[np.ndarray], np.ndarray]

    @property
    def size(self) -> int:
        return len(self.rows) * self.length

    def spread(self, vectors: np.ndarray) -> np.ndarray:
        """[T₁ᴴ·vectors, T₂ᴴ·vectors, …], over A's rows."""
        return _in_rows(self.backward(vectors.reshape(len(self.rows), self.length, -1)), self.rows)

    def collect(self, series: np.ndarray) -> np.ndarray:
        """The adjoint of `spread`."""
        return self.forward(series[self.rows].reshape(*self.rows.shape, self.parts, -1)).reshape(
            self.size, -1
        )


def _in_rows(series: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return series.reshape(rows.size, -1)[np.argsort(rows, axis=None)]


def solve_hilbert(prepared: Prepared, rows: np.ndarray, padding: str) -> Solution:
    """The modes of the analytic signal A + iHA."""
    view = Filter(
        rows,
        rows.shape[1],
        1,
        lambda series: filters.analytic(series[:, :, 0], padding),
        lambda series: filters.analytic_adjoint(series, padding),
    )
    prepared, block = _widened(prepared, 2)
    # H keeps a column's sum of squares, but for two directions in each member.
    losses, lost = filters.hilbert_losses(view.length, padding), 0
    for members in even_slices(len(rows), max(1, prepared.method.block // 2)):
        vectors = np.zeros((rows.size, len(rows[members]), 2))
        vectors[rows[members], np.arange(vectors.shape[1])[:, None]] = losses
        found = prepared.adjoint_times(vectors.reshape(rows.size, -1))
        lost = lost + (found.unscaled**2).sum(axis=1)
    squares = 2 * found.facts["squares"] - lost
    return _solve(prepared, view, block, found.facts | {"squares": squares[:, None]})


def solve_extended(prepared: Prepared, rows: np.ndarray, lags: int, step: int) -> Solution:
    """The modes of A's windows at each lag, each centred anew. Their means are `columns["window_mean"]`."""
    windows, center = filters.windows(rows.shape[1], lags, step), prepared.options.center

    def centred(series: np.ndarray) -> np.ndarray:
        return series - center * series.mean(axis=(0, 1))

    def forward(series: np.ndarray) -> np.ndarray:
        return centred(np.sum([series[:, window, lag] for lag, window in enumerate(windows)], axis=0))

    def backward(series: np.ndarray) -> np.ndarray:
        shifted, series = np.zeros((*rows.shape, lags, series.shape[-1]), series.dtype), centred(series)
        for lag, window in enumerate(windows):
            shifted[:, window, lag] = series
        return shifted

    view = Filter(rows, windows[0].stop, lags, forward, backward)
    prepared, block = _widened(prepared, lags)
    # A window's sums are the record's, less those of the few steps that it leaves out.
    outside = np.ones((*rows.shape, lags))
    for lag, window in enumerate(windows):
        outside[:, window, lag] = 0
    found = _sums_over(prepared, _in_rows(outside, rows))
    means = -found.unscaled[:, :lags] / view.size * center
    squares = found.facts["squares"][:, None] - found.unscaled[:, lags:].real - view.size * abs(means) ** 2
    return _solve(prepared, view, block, found.facts | {"squares": squares.clip(0), "window_mean": means})


def _sums_over(prepared: Prepared, marks: np.ndarray) -> Columns:
    covariance, by_rows = prepared.covariance, prepared.method.by_rows
    covariance.require_passes(1, np.inf)
    prepared.make_room(2 * marks.shape[1])
    step = partial(filters.sums_over, operand=marks)
    result = covariance.sweep("ends", lambda _: step, double(prepared.matrix.dtype), emit=not by_rows)
    if by_rows:
        return Columns(prepared.over_columns(result.total["product"]), prepared.row_facts())
    return Columns(result.blocks.pop("images"), result.blocks)


def _widened(prepared: Prepared, cost: int) -> tuple[Prepared, int]:
    """The iteration's block, of which each vector takes `cost` in a pass, and a plan for the widest pass.

    All later passes then share one tiling, so the strips in memory stay there.
    """
    wanted = prepared.options.count or prepared.job.n_modes
    block = wanted + max(SPARE_VECTORS, wanted // 2)
    method, narrowest = prepared.method, prepared.method.block
    width = min(cost * block, WIDEST)
    while width > narrowest and not planner.fits(
        prepared.job, replace(method, block=width), prepared.resources
    ):
        width = -(-width // 2)
    return replace(prepared, method=replace(method, block=max(width, narrowest))), block


def _in_passes(prepared: Prepared, product: Callable, vectors: np.ndarray) -> np.ndarray:
    """The product, in as few passes as the budget allows."""
    pairs = np.iscomplexobj(vectors) and prepared.matrix.dtype.kind != "c"
    batches = even_slices(vectors.shape[1], max(1, prepared.method.block // (1 + pairs)))
    return np.hstack([product(vectors[:, batch]) for batch in batches])


def _solve(prepared: Prepared, view: Filter, block: int, facts: dict[str, np.ndarray]) -> Solution:
    """Z's modes. `facts["squares"]` and the patterns have a second axis for Z's parts."""
    options, scale = prepared.options, np.nan_to_num(facts["scale"])
    squares = scale**2 * np.nansum(facts["squares"], axis=1)
    totals = np.array([squares[panel.span].sum() for panel in prepared.matrix.panels])
    most = min(view.size - options.center, view.parts * prepared.survey.n_features)
    if (options.count or 0) > most:
        raise OptionError(f"n_modes={options.count} is too many: there are at most {most}.")
    goal = Goal.of(prepared.survey, options, most)
    gain = totals.sum() / goal.total
    goal = replace(goal, total=totals.sum(), noise=goal.noise * gain, bulk=goal.bulk * gain)

    def product(vectors: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, None]:
        kernel_times = partial(prepared.kernel_times, dtype=dtype)
        return view.collect(_in_passes(prepared, kernel_times, view.spread(vectors))), None

    start = _start(prepared, view, goal, block)
    ritz, solver, dtype = View(prepared, view.size, product).solve(goal, block, start)
    if not (count := len(ritz.errors)):
        raise DataError("There is no variance to analyse: the values differ only by their own rounding.")

    singular, root = np.sqrt(ritz.values[:count]), np.sqrt(view.size - 1)
    vectors = ritz.basis.combined("vectors", ritz.rotation[:, :count])
    images = _in_passes(prepared, lambda x: prepared.adjoint_times(x, dtype).unscaled, view.spread(vectors))
    images = images.conj().reshape(len(scale), view.parts, count)
    images[np.isnan(facts["scale"])] = np.nan
    # With its residual, each vector is exactly Z times its component, as `transform` would give.
    correction = ritz.residuals[:, :count] / singular
    scores = np.full((*view.rows.shape, count), np.nan, images.dtype)
    scores[:, : view.length] = (vectors * singular + correction).reshape(len(view.rows), -1, count)
    values = singular**2 + np.linalg.norm(correction, axis=0) ** 2
    columns = facts | {"components": images * scale[:, None, None] / singular, "regression": images / root}
    report = prepared.report() | {
        "solver": solver,
        "precision": np.promote_types(dtype, np.complex64 if np.iscomplexobj(images) else dtype).name,
        "error": ritz.errors,
        "angle_error": ritz.angles,
        "n_samples": view.size,
    }
    return Solution(values / root**2, _in_rows(scores, view.rows), columns, totals / root**2, report)


def _start(prepared: Prepared, view: Filter, goal: Goal, block: int) -> np.ndarray:
    """Vectors near the modes, from what the survey saw."""
    method, sketch = prepared.method, prepared.survey.start
    noise = np.random.default_rng(prepared.options.seed).standard_normal((view.rows.size, view.parts * block))
    start = view.collect(noise.astype(double(prepared.matrix.dtype)))
    if sketch is None or method.solver == "tsqr":
        return start
    if method.direct and not method.by_rows:  # the survey has all of AAᴴ, and a pass need only check
        kernel = sketch.conj()
        rough = View(prepared, view.size, lambda x, _: (view.collect(kernel @ view.spread(x)), None))
        ritz = rough.solve(replace(goal, tol=max(goal.tol / 10, 1e-8)), block, start)[0]
        return ritz.basis.combined("vectors", ritz.rotation[:, :block] * ritz.values[:block])
    leading = principal_directions(sketch)[:, : min(method.block, max(2, START_WIDTH // view.parts))]
    if method.by_rows:
        series = prepared.times(prepared.over_columns(np.linalg.qr(leading)[0], 0))
    else:
        series = leading.conj()
    return np.hstack([view.collect(np.kron(part, series)) for part in np.eye(view.parts)])
