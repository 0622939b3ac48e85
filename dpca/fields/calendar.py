"""The regressors in time: mean, seasonal cycle and trend, for the fitted dates and for new ones."""

import re
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.polynomial.legendre import legvander

from dpca.errors import DataError, OptionError
from dpca.fields.axes import cf_attribute, holds_dates
from dpca.fields.dates import Dates, limits
from dpca.kernels.design import Design

_STEPS = "step numbers"


@dataclass(frozen=True)
class Calendar:
    """All that is needed to build the same regressors again for any dates.

    `seasons` are the climatology's months, or its days as mmdd, and `base` its limits as yyyymmdd.
    `unseen` are the seasons whose samples in the climatology all proved to be empty.
    `clock` says what time was measured in, and `span` its first and last reading.
    """

    cycle: str | None = None
    seasons: tuple[int, ...] = ()
    harmonics: int = 0
    base: tuple[int, ...] | None = None
    degree: int = 0
    clock: str = _STEPS
    span: tuple[float, ...] = (0.0, 0.0)
    unseen: tuple[int, ...] = ()

    @property
    def names(self) -> list[str]:
        """One name for each regressor, in the order of a `Design`."""
        return [
            *map(self._season_name, self.seasons),
            "constant",
            *(f"trend {power}" for power in range(1, self.degree + 1)),
            *(f"{wave} {k}" for k in range(1, self.harmonics + 1) for wave in ("cos", "sin")),
        ]

    @property
    def rank(self) -> int:
        """The degrees of freedom that the regressors take. Seasons span the constant."""
        return len(self.names) - bool(self.seasons)

    def design(self, time: xr.DataArray | None, n_steps: int, *, fitting: bool = False) -> Design:
        """One row for each element of `time` in C order, or for each of `n_steps` if there is no time."""
        n_rows = n_steps if time is None else time.size
        if not (self.cycle or self.harmonics or self.degree):
            return Design.constant(n_rows)
        dates = _dates(time)
        columns = [np.ones((n_rows, 1))]
        if self.degree or self.harmonics:
            readings = self._readings(time, dates, n_rows)
        if self.degree:
            first, last = self.span
            columns.append(legvander(2 * (readings - first) / (last - first) - 1, self.degree)[:, 1:])
        if not (self.cycle or self.harmonics):
            return Design(np.hstack(columns), self.degree)
        if dates is None:
            raise DataError(f"The model removes a seasonal cycle, so it needs dates, but {_undated(time)}.")
        for k in range(1, self.harmonics + 1):
            phase = 2 * np.pi * k * (dates.years % 1)
            columns.append(np.column_stack([np.cos(phase), np.sin(phase)]))
        groups = self._groups(dates) if self.cycle else None
        base = _within(dates, self.base)
        return Design(
            np.hstack(columns),
            self.degree,
            groups,
            len(self.seasons),
            base if fitting and not base.all() else None,
        )

    def observed(self, time: xr.DataArray | None, present: np.ndarray) -> Self:
        """The calendar of a record in which only the `present` samples hold values."""
        if time is None or not (self.cycle or self.harmonics) or present.all():
            return self
        dates = Dates.of(time.values[present])
        seen = _with_cycle(Calendar(base=self.base), self.cycle or self.harmonics, dates).seasons
        return replace(self, unseen=tuple(season for season in self.seasons if season not in seen))

    def require_seen(self, time: xr.DataArray | None, present: np.ndarray) -> None:
        """Refuse samples with values in a season that the climatology has no values for."""
        if self.unseen and time is not None and present.any():
            seen = tuple(season for season in self.seasons if season not in self.unseen)
            replace(self, seasons=seen)._groups(Dates.of(time.values[present]))

    def to_dict(self) -> dict[str, Any]:
        return {
            key: list(value) if isinstance(value, tuple) else value for key, value in asdict(self).items()
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in saved.items()}
        return cls(**fields)

    def _readings(self, time: xr.DataArray | None, dates: Dates | None, n_steps: int) -> np.ndarray:
        clock, readings = _read_clock(time, dates, n_steps)
        if clock != self.clock:
            raise DataError(
                f"The model's trend or harmonics were fitted on {self.clock}, but the data has "
                f"{'no time coordinate' if time is None else clock}. "
                "Give it the same kind of time coordinate; convert_calendar() changes a calendar."
            )
        if clock == _STEPS and n_steps - 1 != self.span[1]:
            raise DataError(
                f"The trend was fitted on {self.span[1] + 1:.0f} steps with no time coordinate, so these "
                f"{n_steps} have no place on it. Give the data a time coordinate and fit again."
            )
        return readings

    def _groups(self, dates: Dates) -> np.ndarray:
        keys = _season_keys(self.cycle, dates)
        if (lacking := np.setdiff1d(keys, self.seasons)).size:
            period = "base period" if self.base else "fitted record"
            raise DataError(
                f"The climatology lacks {', '.join(map(self._season_name, lacking[:4]))}"
                f"{' and more' if lacking.size > 4 else ''}: the {period} has no values then. "
                f"Fit on a longer {period}, drop those dates, or use harmonics, as in deseasonalize=3."
            )
        return np.searchsorted(self.seasons, keys)

    def _season_name(self, key: int) -> str:
        return f"month {key}" if self.cycle == "month" else f"day {key // 100:02}-{key % 100:02}"


def fit_calendar(
    time: xr.DataArray | None,
    n_steps: int,
    *,
    deseasonalize: str | int | None = None,
    detrend: int = 0,
    base_period: Any = None,
) -> Calendar:
    """Choose the regressors for a record, or say why its dates cannot support them."""
    if base_period is not None and not deseasonalize:
        raise OptionError("base_period= (--base-period) dates a climatology, so it needs deseasonalize= too.")
    if not (deseasonalize or detrend):
        return Calendar()
    dates = _dates(time)
    clock, readings = _read_clock(time, dates, n_steps if time is None else time.size)
    if detrend and (distinct := np.unique(readings).size) <= detrend:
        raise DataError(
            f"A trend of degree {detrend:d} needs more than {detrend:d} distinct times, and the data has "
            f"{distinct}. Lower detrend= (--detrend), or check the time coordinate."
        )
    calendar = Calendar(degree=int(detrend), clock=clock, span=(float(readings.min()), float(readings.max())))
    if not deseasonalize:
        return calendar
    if dates is None:
        raise OptionError(
            f"deseasonalize= (--deseasonalize) needs dates, but {_undated(time)}. "
            "Give it dates, or units such as 'days since 1950-01-01'."
        )
    return _with_cycle(replace(calendar, base=_period(base_period)), deseasonalize, dates)


def annual_cycle_share(scores: xr.DataArray, time: xr.DataArray | None) -> np.ndarray | None:
    """The share of each mode's variance that monthly means explain, beyond what they would by chance."""
    if time is None or not holds_dates(time) or time.isnull().any():
        return None
    dates = Dates.of(time.values)
    elapsed = np.unique(dates.stamps // 10_000 * 12 + dates.months)
    if elapsed.size < 2 or np.ptp(elapsed) + np.diff(elapsed).min() < 24:
        return None
    scores = scores.transpose(..., "mode")
    months = _spread(xr.Variable(time.dims, dates.months.reshape(time.shape)), scores)
    values = scores.values.reshape(months.size, -1)
    present = np.isfinite(values).all(axis=1)
    values, months = values[present], months[present]
    seasons = np.unique(months)
    if not 1 < seasons.size < months.size:
        return None
    within = sum(values[months == month].var(axis=0) * np.sum(months == month) for month in seasons)
    unexplained = within / (months.size - seasons.size)
    total = values.var(axis=0, ddof=1)
    return 1 - np.divide(unexplained, total, out=np.ones_like(total), where=total > 0).clip(0, 1)


def _spread(labels: xr.Variable, scores: xr.DataArray) -> np.ndarray:
    return labels.set_dims({dim: scores.sizes[dim] for dim in scores.dims[:-1]}).values.ravel()


def _with_cycle(calendar: Calendar, cycle: str | int, dates: Dates) -> Calendar:
    base = _within(dates, calendar.base)
    if not base.any():
        first, last = (
            f"{s // 10_000:04}-{s // 100 % 100:02}" for s in (dates.stamps.min(), dates.stamps.max())
        )
        raise OptionError(f"base_period= (--base-period) holds none of the dates from {first} to {last}.")
    if isinstance(cycle, Integral) and not isinstance(cycle, bool) and int(cycle) > 0:
        harmonics, days = int(cycle), np.unique(dates.month_days[base]).size
        if days <= 2 * harmonics or base.sum() <= 2 * harmonics + 1:
            raise DataError(
                f"{harmonics} harmonics cannot be fitted to {base.sum()} samples from {days} days "
                "of the year. Lower deseasonalize= (--deseasonalize), or use 'month'."
            )
        return replace(calendar, harmonics=harmonics)
    if cycle not in ("month", "dayofyear"):
        raise OptionError(
            f"deseasonalize={cycle!r} (--deseasonalize) must be 'month', 'dayofyear' or a count of harmonics."
        )
    seasons, counts = np.unique(_season_keys(str(cycle), dates)[base], return_counts=True)
    calendar = replace(calendar, cycle=str(cycle), seasons=tuple(seasons.tolist()))
    calendar._groups(dates)  # refuses a base period that lacks a season of the record
    if counts.max() == 1:
        raise DataError(
            f"deseasonalize={cycle!r} would average single samples, which leaves them no anomalies. "
            "Use at least two years, or a number of harmonics, as in deseasonalize=2 (--deseasonalize 2)."
        )
    return calendar


def _dates(time: xr.DataArray | None) -> Dates | None:
    return Dates.of(time.values) if time is not None and holds_dates(time) else None


def _read_clock(time: xr.DataArray | None, dates: Dates | None, n_steps: int) -> tuple[str, np.ndarray]:
    """What time is measured in, as words that equal clocks share, and its reading at each sample."""
    if dates is not None:
        return f"dates of the {dates.calendar} calendar", dates.days
    if time is None or time.dtype.kind not in "iufm":
        return _STEPS, np.arange(n_steps, dtype=float)
    values, units = time.values.ravel(), cf_attribute(time, "units")
    if time.dtype.kind == "m":
        values, units = values / np.timedelta64(1, "D"), "days"
    if not np.isfinite(values).all():
        raise DataError(f"The time coordinate {time.name!r} has missing values. Drop those samples.")
    return f"times in {units!r}" if units else "times without units", values.astype(float)


def _undated(time: xr.DataArray | None) -> str:
    if time is None:
        return "the data has no time coordinate"
    return f"{time.name!r} holds {time.dtype} with units {cf_attribute(time, 'units')!r}"


def _season_keys(cycle: str | None, dates: Dates) -> np.ndarray:
    return dates.months if cycle == "month" else dates.month_days


def _within(dates: Dates, period: tuple[int, ...] | None) -> np.ndarray:
    first, last = period or (-np.inf, np.inf)
    return (first <= dates.stamps) & (dates.stamps <= last)


def _period(period: Any) -> tuple[int, ...] | None:
    """The first and last day as yyyymmdd. A year or a month at either end counts in full."""
    if period is None:
        return None
    ends = period.split(":") if isinstance(period, str) else period
    ends = (ends.start, ends.stop) if isinstance(ends, slice) else ends
    if isinstance(ends, list | tuple) and len(ends) == 2:
        with suppress(ValueError):
            days = (None if end is None else re.split("[T ]", str(end).strip())[0] for end in ends)
            return tuple(end // 1_000_000 for end in limits(*days))
    raise OptionError(
        f"base_period={period!r} (--base-period) must be two dates, as in '1981:2010' or (1981, 2010)."
    )
