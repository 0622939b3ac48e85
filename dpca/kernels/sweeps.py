"""What one task does with its strips.

Each function returns a sum, which is added up across tasks, and blocks, which are set end to end.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dpca.kernels.fit import Fit, Regression, Treatment, fit_columns
from dpca.kernels.images import images_of
from dpca.kernels.moments import measure
from dpca.kernels.patches import spread
from dpca.kernels.products import triangle
from dpca.kernels.strip import Strip
from dpca.kernels.workspace import Workspace

Step = Callable[[Workspace, Strip, Fit], np.ndarray | None]


@dataclass(frozen=True)
class Triangle:
    """R of a QR factorisation. The sum of two is R of their rows together."""

    factor: np.ndarray

    def __add__(self, other: Self) -> "Triangle":
        return Triangle(triangle(self.factor, other.factor))


def sweep_rows(
    strips: Iterable[Strip], step: Step, dtype: np.dtype, wrap: Callable, emit: bool, fit: Fit
) -> tuple[dict, dict]:
    """Apply `step` to strips of rows, whose columns were fitted by an earlier pass."""
    work = Workspace(True, dtype)
    blocks: dict[str, list] = defaultdict(list)
    for strip in strips:
        images = step(work, strip, fit)
        if emit:
            blocks["images"].append(images)
    return {} if work.settle() is None else {"product": wrap(work.total)}, _joined(blocks)


def sweep_columns(
    strips: Iterable[Strip],
    step: Step | None,
    dtype: np.dtype,
    wrap: Callable,
    emit: bool,
    treatment: Treatment,
    with_facts: bool,
) -> tuple[dict, dict]:
    """Fit each strip of columns on the spot, then apply `step`."""
    work = Workspace(False, dtype)
    total: dict[str, Any] = defaultdict(int)
    blocks: dict[str, list] = defaultdict(list)
    for strip in strips:
        if "regression" not in strip.memo:
            strip.memo["regression"] = Regression.of(measure(strip), strip.design.degree)
        found, n_rows = strip.memo["regression"], int(np.count_nonzero(strip.counts))
        weights = None if strip.weights is None else strip.weights[strip.columns - strip.span.start]
        mass = strip.design.mass(strip.counts > 0 if treatment.present is None else treatment.present)
        fit, sums = fit_columns(found, weights, treatment, treatment.n_samples or n_rows, mass)
        for name, value in (sums | {"counts": strip.counts}).items():
            total[name] = total[name] + value
        if treatment.n_samples is None and n_rows:
            sparsest = np.argmin(found.counts)
            blocks["coverage"].append([[n_rows, found.counts[sparsest], strip.columns[sparsest]]])
        if treatment.present is not None and fit.offset is not None:
            strip = strip.with_columns(fit.columns).among(treatment.present)
        images = None if step is None else step(work, strip, fit)
        if emit and images is not None:
            facts = column_facts(fit, strip.design.n_groups) if with_facts else {}
            places, length = fit.columns - strip.span.start, strip.span.stop - strip.span.start
            for name, values in (facts | {"images": images.T}).items():
                blocks[name].append(spread(values, places, length, np.nan).T)
    if work.settle() is not None:
        total["product"] = wrap(work.total)
    return dict(total), _joined(blocks)


def column_facts(fit: Fit, constant: int) -> dict[str, np.ndarray]:
    """What a model keeps of each column's fit."""
    coefficients = fit.coefficients.copy()
    coefficients[constant] += fit.shift
    return {"coefficients": coefficients, "scale": fit.scale, "squares": fit.squares}


def project(
    strips: Iterable[Strip], by_rows: bool, dtype: np.dtype, fit: Fit, vectors: np.ndarray
) -> tuple[dict, dict]:
    """The anomalies of new data times `vectors`, and how many of the fitted columns each row has."""
    work = Workspace(True, dtype)
    total: dict[str, Any] = {}
    blocks: dict[str, list] = defaultdict(list)
    for strip in strips:
        local = fit.within(strip.span)
        first = np.searchsorted(fit.columns, strip.span.start)
        operand = vectors if local is fit else vectors[first : first + len(local.columns)]
        strip = strip.with_columns(local.columns)
        with np.errstate(invalid="ignore"):  # the caller finds inf in the result
            images = images_of(work, strip.among(True), local, operand)
        for name, values in {"images": images, "counts": strip.counts}.items():
            if by_rows:
                blocks[name].append(values)
            else:
                total[name] = total.get(name, np.float64(0)) + values
    return total, _joined(blocks)


def _joined(blocks: dict[str, list]) -> dict[str, np.ndarray]:
    return {name: np.concatenate(parts) for name, parts in blocks.items()}
