"""A model with more samples taken in, without the old ones.

The old anomalies are scores × regression maps, plus a rest that is orthogonal to the scores and to every
regressor. The rest therefore changes no coefficient, and the other part fits in a few rows, which go on top
of the new anomalies. The modes of that small matrix lack only the rest, whose size is known.
"""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from dpca.blocked.checkpoint import Checkpoint
from dpca.blocked.lazy import under_anomalies
from dpca.blocked.matrix import float_type
from dpca.errors import DataError, DpcaWarning, OptionError
from dpca.fields.align import grid_of
from dpca.fields.appending import appended, extended, in_rows, with_sample_dims
from dpca.fields.axes import listed
from dpca.fields.fingerprint import digest, fingerprint
from dpca.fields.layout import Layout, design_for, sample_times
from dpca.fields.writing import sources_of
from dpca.kernels.design import Design
from dpca.kernels.fit import Fit, Regression, Treatment, fit_columns
from dpca.kernels.moments import Moments
from dpca.kernels.patches import spread
from dpca.kernels.sweeps import column_facts
from dpca.methods.eof import eof
from dpca.methods.fill import filled_arrays
from dpca.methods.results.model import Model
from dpca.methods.results.modes import Modes
from dpca.methods.steps.projection import FittedField, fitted_columns, layout_on_grid
from dpca.options import Options
from dpca.solvers.revising.update import Past, error_bounds, joint_moments, measure_new, regressors

_SOLVING = ("solver", "tol", "seed", "max_passes", "memory_limit", "checkpoint", "progress")
_GAP_ADVICE = "The model needs a value there. Estimate it with missing='fill' or 'mean' (--missing)."


def update(modes: Modes, data: Any, n_modes: int | None = None, **options: Any) -> Modes:
    """The modes of the old samples and `data` together: `n_modes` of them, or as many as before."""
    model = modes._model
    given = _options(model, n_modes, options)
    old = grid_of(model.scores, ["mode"])
    inputs = [with_sample_dims(array, old) for array in layout_on_grid(data, model.fields, given).arrays]
    samples, order = appended(old, grid_of(inputs[0], model.fields[0].grid.dims))
    calendar = extended(model.calendar, samples)
    design = design_for(samples, calendar, fitting=True)[np.argsort(order)]  # the old rows, then the new

    fills = given.missing in ("mean", "fill")
    arrays = filled_arrays(model, inputs, replace(given, var=None)) if fills else inputs
    layout = in_rows(arrays, old.dims)
    had = ~np.isnan(model.scores.values[..., 0]).ravel()
    past = _remembered(model, layout, had)
    if past.design.base is not None and (design.base is None or design.base[old.size :].any()):
        raise DataError("The new dates lie in the base period, which changes the climatology. Fit again.")
    matrix = replace(layout.matrix, design=design[old.size :])
    with layout.naming_cells(_GAP_ADVICE):
        new = measure_new(matrix, past, given, _checkpoint(inputs, past, given))
    if not new["counts"].any():
        raise DataError("Every new value is missing (NaN), so there is nothing to take in.")
    present = np.concatenate([had, new["counts"] > 0])
    n = int(present.sum())

    fit = _refit(model, layout, past, joint_moments(past, design[present], new), n)
    facts = {name: _over_columns(v, layout, fit) for name, v in column_facts(fit, design.n_groups).items()}
    basis, rows = past.compressed(design[: old.size][had], fit)
    most = min(n - given.center * design.lost_dimensions, len(fit.columns), len(rows) + n - len(basis))
    count = min(given.count or modes.n_modes, most)
    # One mode more tells how large those are that get dropped.
    solving = replace(given, n_modes=min(count + 1, most))
    small = _solve(layout, _over_columns(rows, layout, fit), design[old.size :], facts, solving)

    count = min(count, len(small.eigenvalues))
    shrink = (small.info.n_samples - 1) / (n - 1)
    eigenvalues = np.append(small.eigenvalues * shrink, 0)[: count + 1]
    lost = past.lost(model.settings.get("largest_dropped", model.eigenvalues[-1]), fit.scale) / (n - 1)
    error, angle = error_bounds(eigenvalues, lost)
    info = replace(
        model.info,
        solver=small.info.solver,
        passes=small.info.passes + 1 + fills,
        reads=small.info.reads + 1 + fills,
        error=error + small.info.error[:count],
        angle_error=np.minimum(angle + small.info.angle_error[:count], np.pi / 2),
        n_samples=n,
        empty_samples=len(present) - n,
        constant_features=min(model.info.constant_features, int(np.count_nonzero(fit.squares == 0))),
    )

    solved = small.scores.values[:, :count]
    scores = np.full((len(present), count), np.nan, solved.dtype)
    of_new, of_old = np.split(solved, [len(present) - old.size])
    scores[: old.size][had], scores[old.size :] = basis @ of_old, of_new
    turn = _continuing(past.scores, scores[: old.size][had]).astype(scores.dtype)
    labels = xr.Coordinates({"mode": 1 + np.arange(count), "regressor": calendar.names})
    values = (scores * turn)[order].reshape(*samples.shape, count)
    fields = (
        _field(field, part, layout, number, facts, turn.conj(), shrink, n, labels)
        for number, (field, part) in enumerate(zip(model.fields, small.fields, strict=True))
    )
    updated = replace(
        model,
        eigenvalues=eigenvalues[:count],
        scores=xr.DataArray(values, samples.coords.assign(mode=labels["mode"]), model.scores.dims, "scores"),
        fields=tuple(fields),
        calendar=calendar.observed(sample_times(samples), present[order].reshape(samples.shape)),
        info=info,
        settings={
            "updates": model.settings.get("updates", 0) + 1,
            "largest_dropped": float(lost + eigenvalues[-1]),
        },
        sources=(*model.sources, *sources_of(*inputs)),
    )
    return Modes(updated)


def _options(model: Model, n_modes: int | None, options: dict[str, Any]) -> Options:
    known = ("var", "missing", *_SOLVING)
    if unknown := options.keys() - set(known):
        raise OptionError(
            f"update keeps the model's preprocessing. It takes {listed(known)}, not {min(unknown)}."
        )
    given = Options(
        n_modes, center=model.info.center, missing=options.pop("missing", model.info.missing), **options
    )
    if given.fraction:
        raise OptionError(f"update needs a count for n_modes (--n-modes), not the fraction {n_modes}.")
    return given


def _checkpoint(inputs: list[xr.DataArray], past: Past, options: Options) -> Checkpoint | None:
    """For the sums over the new data. The solve that follows uses the folder above."""
    if options.checkpoint is None:
        return None
    identity = {
        "data": digest(*map(fingerprint, inputs)),
        "model": digest(past.columns, past.shift, past.scores, past.regression),
        "missing": options.missing,
    }
    return Checkpoint(f"{str(options.checkpoint).rstrip('/')}/sums", identity)


def _remembered(model: Model, layout: Layout, had: np.ndarray) -> Past:
    columns, (coefficients, regression, scale, deviation) = fitted_columns(
        layout, model.fields, "coefficients", "regression", "scale", "deviation"
    )
    design = design_for(grid_of(model.scores, ["mode"]), model.calendar, fitting=True)[had]
    coefficients = coefficients.T
    shift = coefficients[design.n_groups].copy()
    coefficients[design.n_groups] = 0
    scores = model.scores.values.reshape(len(had), -1)[had] / np.sqrt(model.eigenvalues)
    regression = regression.T.astype(scores.dtype)
    squares = deviation**2 * (len(scores) - 1)
    center = model.info.center
    return Past(columns, shift, design, coefficients, scores, regression, scale, squares, center)


def _refit(model: Model, layout: Layout, past: Past, moments: Moments, n: int) -> Fit:
    """The columns' joint fit. Their weights are what is left of the old scale without its standardising."""
    standardize = model.info.standardize
    treatment = Treatment(
        center=past.center,
        standardize=standardize is True,
        drop_gaps=False,
        degree=past.design.degree,
        edges=np.array([panel.start for panel in layout.matrix.panels]),
        eps=np.array([np.finfo(field.dtype).eps for field in model.fields], float),
        gains=np.ones(len(model.fields)),
    )
    variables = treatment.variables(past.columns)
    deviation = np.sqrt(past.anomaly_squares / (len(past.scores) - 1))
    was_constant = (past.scale == 0) & (deviation <= 2 * treatment.eps[variables] * abs(past.shift))
    if standardize == "variable":
        was_constant &= np.array([field.variance == 0 for field in model.fields])[variables]
    forgotten = was_constant & bool(standardize)  # a scale of 0 hides the weight
    weights = np.where(forgotten, 1, past.scale * deviation if standardize is True else past.scale)

    fit, totals = fit_columns(Regression.of(moments, treatment.degree), weights, treatment, n)
    if standardize == "variable":
        varies = totals["squares"] > totals["rounding"]
        gains = np.sqrt(np.divide(n - 1, totals["squares"], out=0 * treatment.gains, where=varies))
        fit = replace(fit, scale=fit.scale * gains[variables])
    if model.info.weights != "none" and (woken := np.count_nonzero(fit.scale[forgotten])):
        raise DataError(
            f"{woken:,} of the features were constant and now vary. A standardised model does not keep "
            "their weights, so fit again on the whole record."
        )
    return fit


def _over_columns(values: np.ndarray, layout: Layout, fit: Fit) -> np.ndarray:
    return spread(values, fit.columns, layout.matrix.shape[1], np.nan).T


def _solve(layout: Layout, rows: np.ndarray, design: Design, facts: dict, options: Options) -> Model:
    """The modes of the new anomalies and the large `rows` that stand for the old samples.

    Those come last, since the survey takes its first rows for typical.
    """
    (dim,), stacks, weights = layout.sample_dims, [], []
    for number, array in enumerate(layout.arrays):
        grid, values = layout.grid(number).dims, array.variable.transpose(dim, ...).data
        fit = layout.from_columns(number, facts["coefficients"] * options.center, "regressor").data
        dtype = np.promote_types(
            float_type(array.dtype), np.complex64 if rows.dtype.kind == "c" else np.float32
        )
        old = layout.from_columns(number, rows, "row").data
        stack = under_anomalies(old, values, regressors(design), fit, dtype)
        stacks.append(xr.DataArray(stack, dims=(dim, *grid)).rename(array.name))
        weights.append(xr.DataArray(layout.from_columns(number, np.nan_to_num(facts["scale"]))))
    chosen = {name: getattr(options, name) for name in ("n_modes", *_SOLVING)}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The data has rank", DpcaWarning)
        return eof(stacks, dim=dim, weights=weights, center=False, standardize=False, **chosen)._model


def _continuing(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """For each mode, the sign that makes it agree with the old mode that it is most like."""
    overlaps = after.conj().T @ before
    closest = overlaps[np.arange(len(overlaps)), abs(overlaps).argmax(axis=1)]
    return np.divide(closest, abs(closest), out=np.ones_like(closest), where=closest != 0)


def _field(
    field: FittedField,
    solved: FittedField,
    layout: Layout,
    number: int,
    facts: dict[str, np.ndarray],
    turn: np.ndarray,
    shrink: float,
    n: int,
    labels: xr.Coordinates,
) -> FittedField:
    signs = xr.Variable("mode", turn)
    maps = {
        "components": solved.maps.variables["components"][: len(turn)] * signs,
        "regression": solved.maps.variables["regression"][: len(turn)] * signs * shrink**0.5,
        "coefficients": layout.from_columns(number, facts["coefficients"], "regressor"),
        "scale": layout.from_columns(number, facts["scale"]),
        "deviation": layout.from_columns(number, np.sqrt(facts["squares"] / (n - 1))),
    }
    variance = float(((maps["scale"] * maps["deviation"]) ** 2).sum())
    coords = field.maps.drop_dims(["mode", "regressor"]).coords.assign(labels)
    return replace(field, variance=variance, maps=xr.Dataset(maps, coords))
