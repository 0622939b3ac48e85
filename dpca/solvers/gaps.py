"""Gaps: a low-rank fit to the observed values, and the matrix as that fit completes it."""

from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from dpca.blocked.matrix import Matrix
from dpca.errors import ConvergenceError, DataError, OptionError
from dpca.kernels import gaps
from dpca.kernels.design import Design
from dpca.kernels.fit import Fit, safe_factor
from dpca.kernels.gaps import Cells, Factors
from dpca.kernels.sides import over_strips
from dpca.kernels.strip import BadCell
from dpca.kernels.workspace import double
from dpca.options import Options
from dpca.solvers.new_data import one_pass
from dpca.solvers.prepared import Prepared
from dpca.solvers.solve import solve
from dpca.solvers.survey import survey

SETTLED = 0.01  # the most that the estimates may move in the last pass, as a share of the rms residual
MOST_PASSES = 500
HELD_OUT_SHARE, MOST_HELD_OUT = 0.03, 20_000
LEAST_NOISE = 1e-6  # of the variance; below it, float32 sums cannot tell the residual from rounding
LEAST_RIDGE = 1e-6


@dataclass(frozen=True)
class Filled(Prepared):
    """A prepared matrix whose passes see estimates in the gaps."""

    n_gaps: int
    fill_error: tuple[float, ...]

    def report(self) -> dict[str, Any]:
        return super().report() | {"filled_values": self.n_gaps, "fill_error": self.fill_error}


def filled(prepared: Prepared, order: np.ndarray) -> Prepared:
    """The matrix with its gaps filled. `order` is each column's place in the input, whatever the chunks."""
    if not prepared.survey.n_gaps:
        return prepared
    if prepared.options.fraction:
        raise OptionError(
            "missing='fill' needs a count for n_modes (--n-modes): gaps hide the share of the variance. "
            "Try a few counts, and compare their info.fill_error."
        )
    if prepared.matrix.dtype.kind == "c":
        raise DataError("missing='fill' needs real values. Fill the real and imaginary parts separately.")
    factors = _start(prepared)
    size = factors.patterns.shape[1] + _design(prepared).dense.shape[1]
    prepared.make_room(size * (size + 3) // 2 + _design(prepared).n_groups * (size + 1))

    cells = _held_out(prepared, np.argsort(order[factors.columns]))
    factors, misses, _ = _settle(prepared, factors, cells)
    factors, _, unseen = _settle(prepared, factors, replace(cells, hidden=False))
    variables = prepared.covariance.treatment.variables(factors.columns[cells.columns])
    errors = tuple(_rms(misses[variables == number]) for number in range(len(prepared.matrix.panels)))

    scores = np.where(prepared.survey.counts[:, None] > 0, factors.scores, np.nan)
    passes = prepared.covariance.passes
    final = replace(factors, scores=scores, doubt=None)
    passes.view = lambda kernel: partial(gaps.on_filled, kernel=kernel, factors=final)
    parts = {part.name: getattr(prepared, part.name) for part in fields(Prepared)}
    parts["survey"] = survey(passes, prepared.method, prepared.options, unseen)
    return Filled(**parts, n_gaps=prepared.survey.n_gaps, fill_error=errors)


def _design(prepared: Prepared) -> Design:
    assert prepared.matrix.design is not None
    return prepared.matrix.design


def _start(prepared: Prepared) -> Factors:
    """The modes of the data with the fitted mean in its gaps."""
    first = solve(replace(prepared, options=replace(prepared.options, tol=max(prepared.options.tol, 1e-3))))
    columns = np.flatnonzero(~np.isnan(np.asarray(first.columns["scale"])))
    coefficients, patterns, scale, squares = (
        np.asarray(first.columns[name])[columns].astype(float)
        for name in ("coefficients", "regression", "scale", "squares")
    )
    dtype = np.dtype(prepared.matrix.dtype)
    if (safe_factor(squares) != 1).any():
        dtype = double(dtype)
    constant = _design(prepared).n_groups
    shift = coefficients[:, constant].astype(dtype).astype(float)
    coefficients[:, constant] -= shift
    weights = None
    if prepared.covariance.treatment.standardize:
        weights = (scale > 0) * (1.0 if prepared.matrix.weights is None else prepared.matrix.weights[columns])
    scores = np.nan_to_num(np.asarray(first.scores)) / np.sqrt(first.eigenvalues)
    noise = _variance(prepared)
    ridge = np.ones(coefficients.shape[1] + scores.shape[1])
    ridge[constant] = LEAST_RIDGE
    return Factors(columns, shift, coefficients, patterns, scores, scale, weights, noise, ridge, None, dtype)


def _variance(prepared: Prepared) -> float:
    """Of an average prepared anomaly."""
    found = prepared.survey
    name = "squares" if prepared.options.center else "squares_about_mean"
    return (found.sum(name) or found.sum("squares")) / float(found.counts.sum(dtype=float))


def _held_out(prepared: Prepared, columns: np.ndarray) -> Cells:
    """Seeded cells, some of which are gaps. They are drawn in the input's order, so chunks do not matter."""
    axis = prepared.matrix.rows
    rows = np.argsort(axis.flatten(np.arange(axis.size).reshape(axis.shape)))
    rows = rows[prepared.survey.counts[rows] > 0]
    n_cells = len(rows) * len(columns)
    count = min(MOST_HELD_OUT, int(np.ceil(HELD_OUT_SHARE * n_cells)))
    drawn = np.random.default_rng(prepared.options.seed).choice(n_cells, count, replace=False)
    return Cells(rows[drawn // len(columns)], columns[drawn % len(columns)], hidden=True)


def _settle(prepared: Prepared, factors: Factors, cells: Cells) -> tuple[Factors, np.ndarray, np.ndarray]:
    """Iterate until the estimates at the cells stop moving.

    Also gives their errors, or NaN where unknown, and the squares that each column's estimates leave out.
    """
    design = _design(prepared)[cells.rows]

    def estimates(state: Factors) -> np.ndarray:
        coefficients = state.coefficients[cells.columns]
        values = (design.dense * coefficients[:, design.n_groups :]).sum(axis=1)
        if design.groups is not None:
            values += coefficients[np.arange(len(values)), design.groups]
        return values + (state.scores[cells.rows] * state.patterns[cells.columns]).sum(axis=1)

    before, moved = np.full(len(cells.rows), np.inf), np.inf
    for _ in range(MOST_PASSES):
        prepared.covariance.require_passes(1, moved)
        factors, found = _iterate(prepared, factors, cells)
        now = estimates(factors)
        if np.isfinite(before).all():
            moved = _rms((now - before) * factors.scale[cells.columns]) / np.sqrt(factors.noise)
        if moved <= SETTLED:
            misses = found["sampled"] - factors.shift[cells.columns] - now
            unseen = np.zeros(prepared.matrix.shape[1])
            unseen[factors.columns] = (prepared.survey.n_samples - found["counts"]) * found["residual"]
            return factors, np.where(found["counts"][cells.columns] > 0, misses, np.nan), unseen
        before = now
    raise ConvergenceError(
        f"After {MOST_PASSES} passes, the estimates for the gaps still move by {moved:.1%} of the residual. "
        "Ask for fewer modes, or mask the features that have hardly any values."
    )


def _iterate(prepared: Prepared, factors: Factors, cells: Cells) -> tuple[Factors, dict[str, np.ndarray]]:
    """One pass: the better factors, and all that it found."""
    by_rows, n_groups = prepared.method.by_rows, _design(prepared).n_groups
    sent = replace(factors, scores=factors.scores[:0]) if by_rows else factors
    step = partial(gaps.alternate, factors=sent, cells=cells, by_rows=by_rows)
    kernel = partial(over_strips, step=step, columns=factors.columns, by_rows=by_rows)
    result = prepared.covariance.passes.run("gaps", lambda _: kernel)
    found = result.total | result.blocks
    if by_rows:
        sums = {name: found[name] for name in ("normal", "right", "squares", "seasonal")}
        columns, doubt, totals = gaps.solve_columns(sums, factors, n_groups)
        found |= columns | totals
    else:
        found["scores"], doubt = gaps.solve_rows(found)
        found["score doubt"] = doubt.sum(axis=0)

    # Any basis fits as well. The one with white scores and orthogonal patterns converges by far the fastest.
    scores, used = found["scores"], found["scale"] > 0
    root = np.linalg.cholesky((scores.T @ scores + found["score doubt"]) / len(scores))
    strengths, turn = np.linalg.eigh(root.T @ found["pattern squares"] @ root)
    forward = root @ turn
    backward = np.linalg.inv(forward).T
    spanned = forward if by_rows else backward

    noise = max(found["misfit"] / max(found["counts"][used].sum(), 1), LEAST_NOISE * _variance(prepared))
    squares = np.concatenate([found["coefficient squares"], strengths])
    squares[:n_groups] = squares[:n_groups].sum() / max(n_groups, 1)
    ridge = np.maximum(noise * used.sum() / np.maximum(squares, LEAST_RIDGE * noise), LEAST_RIDGE)
    ridge[n_groups] = LEAST_RIDGE
    better = replace(
        factors,
        coefficients=found["coefficients"],
        patterns=found["patterns"] @ forward,
        scores=scores @ backward,
        scale=found["scale"],
        noise=noise,
        ridge=ridge,
        doubt=(spanned.T @ doubt @ spanned).astype(factors.dtype),
    )
    return better, found


def _rms(values: np.ndarray) -> float:
    known = values[~np.isnan(values)]
    return float(np.sqrt(np.mean(known**2))) if known.size else np.nan


def score_gappy(
    matrix: Matrix, fit: Fit, vectors: np.ndarray, regression: np.ndarray, options: Options
) -> np.ndarray:
    """The scores of each row once its gaps hold the modes' least-squares fit to its observed values.

    The variance that the modes leave unexplained damps that fit. A complete row has its plain scores.
    """
    n_modes, total = regression.shape[1], float(np.sum(fit.scale**2 * fit.squares))
    patterns = regression * fit.scale[:, None] / np.sqrt(total)
    unexplained = max(1 - np.linalg.norm(patterns) ** 2, LEAST_NOISE)
    noise = unexplained / max(np.count_nonzero(fit.scale) - n_modes, 1)
    targets = np.hstack([patterns.conj(), vectors])
    step = partial(gaps.project_observed, fit=fit, patterns=patterns, targets=targets)
    with np.errstate(invalid="ignore"):
        found = one_pass("scores", matrix, step, fit.columns, 2 * n_modes * (n_modes + 1), options)
    if not (finite := np.isfinite(found["images"]).all(axis=1)).all():
        raise BadCell("inf", int(np.argmin(finite)), None, 1, fit.columns)

    right, scores = np.split(found["images"], 2, axis=1)
    normal, observed = np.split(found["cross"].reshape(-1, n_modes, 2 * n_modes), 2, axis=2)
    amounts = np.linalg.solve(normal.swapaxes(1, 2) + noise * np.eye(n_modes), right[..., None])
    scores = scores + (amounts * (patterns.T @ vectors - observed)).sum(axis=1)
    scores[found["counts"] == 0] = np.nan
    return scores.astype(np.result_type(matrix.dtype, vectors))
