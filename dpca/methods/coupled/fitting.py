"""Coupled modes of two fields: maximum covariance, canonical correlation and redundancy analysis."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import xarray as xr

from dpca.blocked.resources import Resources
from dpca.errors import BudgetError, DataError, DpcaWarning, OptionError
from dpca.fields.fingerprint import digest
from dpca.fields.gather import Fields, common_samples, gather
from dpca.fields.layout import Layout
from dpca.fields.pairing import PAIR_BY, Lag, paired
from dpca.methods.coupled.mixing import agreeing
from dpca.methods.results.cross_modes import CrossModes, joined
from dpca.methods.results.kinds import Kind
from dpca.methods.steps.analysis import Analysis, takes_options
from dpca.options import DEFAULT_MODES, Options, require_count
from dpca.solvers.coupled.pairs import Whitened, couple
from dpca.solvers.coupled.side import Side, share_of_budget
from dpca.solvers.prepared import MODES_FOR_A_FRACTION

MOST_EOFS, MOST_UNCUT_FEATURES = 20, 200  # by default, on a whitened side
_SHARED = {"n_modes", "tol", "seed", "memory_limit", "checkpoint", "progress", "sign"}
KINDS = {name: Kind(f"{name.upper()} mode") for name in ("mca", "cca", "rda")}


@takes_options
def mca(
    x: Any,
    y: Any,
    n_modes: int | float | None = None,
    *,
    lag: int = 0,
    pair_by: str = "label",
    whiten: float | tuple[float, float] = 0,
    n_eofs: int | tuple[int | None, int | None] | None = None,
    x_options: dict[str, Any] | None = None,
    y_options: dict[str, Any] | None = None,
    **options: Any,
) -> CrossModes:
    """Maximum covariance analysis: the pairs of patterns of `x` and `y` whose series covary most.

    Samples are paired by their labels, or with `pair_by` by "day", "month" or "year", and y's is `lag` steps
    after x's. `whiten` runs from 0 to 1, and a whitened side is first cut to `n_eofs` EOFs.
    Either may be a pair, for x and y.
    The options of `dpca.eof` hold for both sides, unless `x_options` or `y_options` set them for one.
    """
    shared = Options.of(n_modes=n_modes, **options)
    powers, counts = _pair("whiten", whiten), _pair("n_eofs", n_eofs)
    _check(lag, pair_by, powers, counts)
    own = [_side_options(shared, "x", x_options), _side_options(shared, "y", y_options)]
    jobs, shift = _jobs([x, y], own, int(lag), pair_by)
    counts = [
        (count or _default_eofs(job, shared)) if power else None
        for job, power, count in zip(jobs, powers, counts, strict=True)
    ]
    settings = {"whiten": [float(power) for power in powers], "lag": int(lag), "pair_by": pair_by}

    with _surveyed(jobs, counts, settings | {"n_modes": n_modes, "n_eofs": counts}) as sides:
        whitened = [
            Whitened.of(side, power, count) if count else side
            for side, power, count in zip(sides, powers, counts, strict=True)
        ]
        kept = [side.goal.most if isinstance(side, Whitened) else None for side in whitened]
        _require_freedom(jobs, sides, powers, kept)
        if (shared.count or 0) > (most := min(side.goal.most for side in whitened)):
            raise OptionError(
                f"n_modes={n_modes} is too many: the samples, features and EOFs give at most {most}."
            )
        found = couple(whitened[0], whitened[1], shared.count, shared.fraction)
    if shared.count and (rank := len(found.singular_values)) < shared.count:
        message = f"The cross-covariance has rank {rank}, so there are {rank} modes and not {n_modes}."
        warnings.warn(message, DpcaWarning, stacklevel=2)

    method = {(1, 1): "cca", (1, 0): "rda"}.get((powers[0], powers[1]), "mca")
    settings |= {"n_eofs": kept, "shift": asdict(shift) | {"dims": list(shift.dims)}}
    models = [
        job.modes(solution, method=method, settings=settings)._model
        for job, solution in zip(jobs, found.sides, strict=True)
    ]
    return joined(*agreeing(*models), found.singular_values, found.total, found.total_error / found.total)


@takes_options
def cca(x: Any, y: Any, n_modes: int | float | None = None, **options: Any) -> CrossModes:
    """Canonical correlation analysis: the pairs whose series correlate most. It is `mca` with `whiten=1`."""
    return mca(x, y, n_modes, **{"whiten": 1} | options)  # type: ignore[arg-type]


@takes_options
def rda(x: Any, y: Any, n_modes: int | float | None = None, **options: Any) -> CrossModes:
    """Redundancy analysis: the series of `x` that explain most of `y`. It is `mca` with `whiten=(1, 0)`."""
    return mca(x, y, n_modes, **{"whiten": (1, 0)} | options)  # type: ignore[arg-type]


def _pair(name: str, value: Any) -> list[Any]:
    pair = list(value) if isinstance(value, list | tuple) else [value, value]
    if len(pair) != 2:
        raise OptionError(f"{name} must be one value, or one for x and one for y, not {value!r}.")
    return pair


def _check(lag: Any, pair_by: Any, powers: Sequence[Any], counts: Sequence[Any]) -> None:
    if not isinstance(lag, Integral):
        raise OptionError(f"lag must be a whole number of steps, not {lag!r}.")
    if pair_by not in PAIR_BY:
        raise OptionError(f"pair_by must be one of {', '.join(map(repr, PAIR_BY))}, not {pair_by!r}.")
    for power, count in zip(powers, counts, strict=True):
        if not (isinstance(power, Real) and 0 <= float(power) <= 1):
            raise OptionError(f"whiten must be from 0 to 1, not {power!r}.")
        if count is not None:
            require_count("n_eofs", count)
    if any(counts) and not any(powers):
        raise OptionError("n_eofs cuts a whitened side, and neither is. Leave it out, or set whiten.")


def _side_options(shared: Options, name: str, own: dict[str, Any] | None) -> Options:
    if fixed := sorted(_SHARED & set(own or {})):
        raise OptionError(f"{fixed[0]} holds for both sides, so give it outside {name}_options.")
    folder = None if shared.checkpoint is None else f"{str(shared.checkpoint).rstrip('/')}/{name}"
    given = {"n_modes": None, "checkpoint": folder, "sign": shared.sign if name == "x" else None}
    options = Options.of(**vars(shared) | (own or {}) | given)
    if options.missing == "fill":
        raise OptionError("missing='fill' is for one field. Fill each with dpca.eof first, or use 'mean'.")
    return replace(options, n_modes=shared.n_modes)


def _jobs(
    data: Sequence[Any], options: Sequence[Options], lag: int, pair_by: str
) -> tuple[list[Analysis], Lag]:
    given = [gather(side, own.var, own.dim) for side, own in zip(data, options, strict=True)]
    dims = [common_samples(side.arrays, own.dim) for side, own in zip(given, options, strict=True)]
    x, y, shift = paired(given[0], given[1], dims[0], dims[1], lag, pair_by)
    return [_job(x, dims[0], options[0]), _job(y, dims[1], options[1])], shift


def _job(fields: Fields, dims: Sequence[str], options: Options) -> Analysis:
    job = Analysis.of(list(fields.arrays), replace(options, var=None, dim=dims))
    return replace(job, fields=fields)


def _default_eofs(job: Analysis, shared: Options) -> int:
    """Every feature where samples far outnumber them; else so few EOFs that chance correlates them little."""
    n_samples, n_features = job.layout.matrix.shape
    if n_features <= min(n_samples / 5, MOST_UNCUT_FEATURES):
        return n_features
    return max(min(n_samples // 10, MOST_EOFS), shared.count or 1)


def _require_freedom(
    jobs: Sequence[Analysis], sides: Sequence[Side], powers: Sequence[float], kept: Sequence[int | None]
) -> None:
    """Spans that together exceed the samples' freedom must meet, whatever the data."""
    freedom = sides[0].prepared.survey.n_samples - max(job.options.center * job.calendar.rank for job in jobs)
    spans = [count if count and power == 1 else 1 for power, count in zip(powers, kept, strict=True)]
    if 1 in powers and sum(spans) > freedom:
        raise OptionError(
            f"With {' and '.join(str(count) for count in kept if count)} EOFs and {freedom} degrees of "
            "freedom, any data would give correlations of 1. Ask for fewer n_eofs or n_modes."
        )


@contextmanager
def _surveyed(jobs: Sequence[Analysis], counts: Sequence[int | None], settings: dict) -> Iterator[list[Side]]:
    """Both sides in one budget. A sample that is empty on one side is emptied on the other too."""
    laziest = max((job.layout.matrix for job in jobs), key=lambda matrix: matrix.is_lazy)
    resources = Resources.find(jobs[0].options.memory_limit, matrix=laziest)
    sizes = np.array([job.layout.matrix.nbytes for job in jobs], float)
    shares = np.clip(sizes / sizes.sum(), 0.2, 0.8)
    orders = [_shared_rows(job.layout, jobs[0].layout) for job in jobs]

    def survey(stack: ExitStack, which: int, observed: np.ndarray | None = None) -> Side:
        job, limit = jobs[which], share_of_budget(resources, shares[which])
        n_rows, n_columns = job.layout.matrix.shape
        asked = MODES_FOR_A_FRACTION if job.options.fraction else job.options.count or DEFAULT_MODES
        freedom = n_rows - job.options.center * job.calendar.rank
        planned = max(1, min(counts[which] or asked, n_columns, freedom))
        job = replace(job, options=replace(job.options, n_modes=planned, memory_limit=limit))
        if (counts[which] or n_columns) < n_columns:
            # The span of the EOFs kept must be good to the tolerance, and it errs by the root of theirs.
            job = replace(job, options=replace(job.options, tol=max(job.options.tol**2, 1e-12)))
        if observed is not None:
            job = _emptied(job, observed[orders[which]])
        prepared = stack.enter_context(job.prepare(**settings, observed=digest(observed)))
        return Side(replace(prepared, options=replace(prepared.options, n_modes=None)), orders[which])

    try:
        with ExitStack() as first, ExitStack() as second:
            sides = [survey(first, 0), survey(second, 1)]
            observed = sides[0].observed & sides[1].observed
            if observed.sum() < 2:
                raise DataError(
                    "There is nothing to analyse: x and y have values in fewer than two of the same samples."
                )
            for which, stack in enumerate([first, second]):
                if not np.array_equal(sides[which].observed, observed):
                    stack.close()
                    sides[which] = survey(stack, which, observed)
            yield sides
    except BudgetError as error:
        raise BudgetError(
            f"{error} These sizes are for one field: "
            f"x gets {shares[0]:.0%} of memory_limit and y {shares[1]:.0%}."
        ) from None


def _shared_rows(layout: Layout, first: Layout) -> np.ndarray:
    """Each row's position when the samples are read through in the order of the first side's dimensions."""
    positions = np.arange(first.samples.size).reshape(first.samples.shape)
    if len(first.sample_dims) > 1:
        positions = positions.transpose([first.sample_dims.index(dim) for dim in layout.sample_dims])
    return layout.matrix.rows.flatten(positions)


def _emptied(job: Analysis, observed: np.ndarray) -> Analysis:
    """The job without the rows that are not `observed`. Its passes have a checkpoint of their own."""
    layout, folder = job.layout, job.options.checkpoint
    keep = xr.DataArray(layout.from_rows(observed[:, None], "mode").variable.isel(mode=0))
    masked = Layout.of([array.where(keep) for array in layout.arrays], layout.sample_dims)
    return replace(job, layout=masked, options=replace(job.options, checkpoint=folder and f"{folder}-paired"))
