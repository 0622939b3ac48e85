"""Maps of any field regressed on the scores, with tests that allow for persistence and for their number."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import scipy
import scipy.special
import xarray as xr

from dpca.errors import DataError, OptionError
from dpca.fields.align import own_labels
from dpca.fields.fingerprint import digest
from dpca.fields.gather import gather
from dpca.fields.pairing import beside_scores
from dpca.fields.persistence import autocorrelation, effective_samples, predecessors, unbiased
from dpca.kernels.design import Design
from dpca.methods.results.model import Model
from dpca.methods.significance import within_memory
from dpca.methods.steps.analysis import Analysis
from dpca.options import Options
from dpca.solvers.diagnostics.correlations import correlations

OPTIONS = (
    "var",
    "detrend",
    "deseasonalize",
    "base_period",
    "missing",
    "memory_limit",
    "checkpoint",
    "progress",
)
LEAST_SAMPLES = 5


@dataclass(frozen=True)
class Comparison:
    """A field against the standard scores. Arrays run over its columns, and then over the modes."""

    job: Analysis
    regression: np.ndarray
    correlation: np.ndarray
    persistence: np.ndarray
    score_persistence: np.ndarray
    deviation: np.ndarray  # 0 where the field is constant
    n_samples: int
    n_fitted: int  # the regressors that were removed


def regress(model: Model, field: Any, alpha: float = 0.05, **options: Any) -> xr.Dataset:
    """The `regression` and `correlation` of a field with each mode, over the samples that they share.

    Cells are `significant` where `q_value` ≤ `alpha`, which is the false discovery rate of each mode's map.
    The seasonal cycle and trend are treated as in the model, unless the options say otherwise.
    """
    require_probability("alpha", alpha)
    found = compare(model, field, options)
    samples = effective_samples(found.n_samples, found.persistence[:, None] * found.score_persistence)
    freedom = np.maximum(samples * (1 - found.n_fitted / found.n_samples) - 1, 1e-3)
    p_value = scipy.special.betainc(freedom / 2, 0.5, 1 - found.correlation**2)
    tested = ~np.isnan(p_value[:, 0]) & (found.deviation > 0)
    q_value = p_value.copy()
    q_value[tested] = scipy.stats.false_discovery_control(p_value[tested], axis=0)
    columns = {
        "regression": found.regression,
        "correlation": found.correlation,
        "p_value": p_value,
        "q_value": q_value,
        "significant": q_value <= alpha,
        "effective_samples": samples,
    }
    layout, maps = found.job.layout, []
    for number, array in enumerate(layout.arrays):
        variables = {name: layout.from_columns(number, values, "mode") for name, values in columns.items()}
        if "units" in array.attrs:
            variables["regression"].attrs["units"] = array.attrs["units"]
        maps.append(xr.Dataset(variables, own_labels(layout.grid(number))))
    result = side_by_side(maps, [array.name for array in layout.arrays])
    return result.assign_coords(mode=model.numbers).assign_attrs(alpha=alpha, n_samples=found.n_samples)


def compare(model: Model, field: Any, options: dict[str, Any]) -> Comparison:
    if unknown := options.keys() - set(OPTIONS):
        raise OptionError(f"The options for the field are {', '.join(OPTIONS)}, not {min(unknown)}.")
    if "sample_weights" in model.extras:
        raise OptionError(
            "Correlations are tested for samples of equal weight only. Fit without sample weights."
        )
    dims = [dim for dim in model.scores.dims if dim != "mode"]
    arrays = gather(field, options.get("var"), dims).arrays
    if any(part.dtype.kind == "c" for part in (model.scores, *arrays)):
        raise DataError(
            "Correlations are tested for real values only, and these scores or fields are complex."
        )
    scores = model.series("standard").compute()
    pairs = [beside_scores(array, scores) for array in arrays]
    settings: dict[str, Any] = _removed(model, options) | options | {"var": None, "dim": dims}
    given = Options(n_modes=1, weights=None, standardize=True, solver="power", **settings)
    job = Analysis.of([_where_scored(*pair) for pair in pairs], given)
    rows = job.layout.matrix.rows
    series = pairs[0][1].transpose(*job.layout.sample_dims, "mode").values.astype(float)
    order = rows.flatten(np.arange(series[..., 0].size).reshape(series.shape[:-1]))
    place = np.argsort(order)

    with job.prepare(scores=digest(series)) as prepared:
        present, design = prepared.survey.counts > 0, prepared.matrix.design
        assert design is not None
        if (n := int(present.sum())) < LEAST_SAMPLES:
            raise DataError(f"The field and the scores share only {n} samples, which is too few to test.")
        previous = predecessors(job.layout.samples, present[place])[order]
        previous = np.where(previous < 0, -1, place[previous])
        series = _anomalies(series.reshape(len(order), -1)[order], design, present)
        lengths = np.sqrt(np.nansum(series**2, axis=0))
        if (spent := lengths < 1e-4).any():
            raise DataError(
                f"Nothing is left of mode {model.numbers[spent][0]} once the mean, seasonal cycle and trend "
                "are removed. Remove less, or give more samples."
            )
        sums = correlations(prepared, np.nan_to_num(series / lengths), previous)

    correlation = sums.unscaled[:, :-1].clip(-1, 1).astype(float)
    norm = np.sqrt(sums.facts["squares"]) * (sums.facts["scale"] > 0)
    persistence = unbiased(sums.unscaled[:, -1], n, int(np.sum(previous >= 0)))
    return Comparison(
        job=job,
        regression=correlation * norm[:, None] / lengths,
        correlation=correlation,
        persistence=np.where(np.isnan(norm), np.nan, persistence),
        score_persistence=within_memory(autocorrelation(series, previous), model.scores),
        deviation=norm / np.sqrt(n - 1),
        n_samples=n,
        n_fitted=job.calendar.rank,
    )


def _removed(model: Model, options: dict[str, Any]) -> dict[str, Any]:
    """The options that treat a field's time as the model's was."""
    calendar = model.calendar
    cycle = calendar.cycle or calendar.harmonics or None
    base = [f"{day // 10_000:04}-{day // 100 % 100:02}-{day % 100:02}" for day in calendar.base or ()]
    return {
        "detrend": calendar.degree,
        "deseasonalize": cycle,
        "base_period": base if base and options.get("deseasonalize", cycle) else None,
        "missing": model.info.missing,
    }


def _where_scored(array: xr.DataArray, scores: xr.DataArray) -> xr.DataArray:
    scored = scores.variable.isel(mode=0).notnull()
    return array if scored.all() else array.where(scored)


def _anomalies(series: np.ndarray, design: Design, present: np.ndarray) -> np.ndarray:
    """The series less the regressors that the field's anomalies are free of, and NaN in empty rows."""
    if design.base is not None:
        design = replace(design, dense=design.dense[:, : design.degree + 1], groups=None, n_groups=0)
    regressors = design[present].compact()[1]
    anomalies = np.full_like(series, np.nan)
    anomalies[present] = series[present] - regressors @ np.linalg.lstsq(regressors, series[present])[0]
    return anomalies


def side_by_side(maps: list[xr.Dataset], names: list[Any], shared: Collection[Any] = ("mode",)) -> xr.Dataset:
    """One field's maps as they are, or several fields' with each one's name in front.

    Where grids differ under one name, the later field's dimension or coordinate gets that prefix too,
    unless it is among those that are `shared`.
    """
    if len(maps) == 1:
        return maps[0]
    together = xr.Dataset()
    for number, (part, name) in enumerate(zip(maps, names, strict=True)):
        prefix = name if name is not None and names.count(name) == 1 else f"field{number}"
        common = {*part.dims, *part.coords} & {*together.dims, *together.coords}
        differ = any(not part[label].variable.equals(together[label].variable) for label in common)
        own = [*part.data_vars, *(common - {*shared} if differ else ())]
        together = together.merge(
            part.rename({label: f"{prefix}_{label}" for label in own}), compat="override", join="exact"
        )
    return together


def require_probability(name: str, value: Any) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise OptionError(f"{name} must be between 0 and 1, not {value!r}.")
