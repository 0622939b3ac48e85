"""The prepared matrix A, once surveyed: what every method multiplies by."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dpca.blocked.checkpoint import Checkpoint
from dpca.blocked.matrix import Matrix
from dpca.blocked.passes import Passes
from dpca.blocked.resources import Resources
from dpca.errors import DataError, OptionError
from dpca.kernels.images import add_across, add_product, images_of
from dpca.kernels.patches import spread
from dpca.kernels.sweeps import column_facts
from dpca.options import DEFAULT_MODES, Options
from dpca.solvers import planner
from dpca.solvers.costs import Job, Method
from dpca.solvers.covariance import Covariance
from dpca.solvers.survey import Survey, survey

MODES_FOR_A_FRACTION = 24  # a first guess; an iteration widens its block as it learns the spectrum


@dataclass(frozen=True)
class Columns:
    """A product over the columns before their scale, with the coefficients, scale and squares of each."""

    unscaled: np.ndarray
    facts: dict[str, np.ndarray]

    @property
    def scaled(self) -> np.ndarray:
        return self.unscaled * np.nan_to_num(self.facts["scale"])[:, None]


@dataclass(frozen=True)
class Prepared:
    """A = anomalies × scale. Vectors run over all its rows or columns, in the matrix's order.

    Empty rows and masked columns are zeros of A. Each product is one pass, in `dtype` or else as planned.
    The samples' weights W are no part of A.
    """

    matrix: Matrix
    options: Options
    resources: Resources
    job: Job
    method: Method
    survey: Survey

    @property
    def covariance(self) -> Covariance:
        return self.survey.covariance

    @property
    def variances(self) -> np.ndarray:
        """Of each variable."""
        return self.survey.totals["squares"] * self.covariance.treatment.gains**2 / self.survey.divisor

    @property
    def most_modes(self) -> int:
        return _most_modes(self.matrix, self.survey.n_samples, self.survey.n_features, self.options)

    def report(self) -> dict[str, Any]:
        """What was read so far, and what was left out or filled."""
        found, (n_rows, n_columns) = self.survey, self.matrix.shape
        observed = int(found.totals["observed_features"])
        return {
            "passes": self.covariance.passes.count,
            "reads": self.covariance.passes.reads,
            "n_samples": found.n_samples,
            "n_features": found.n_features,
            "empty_samples": n_rows - found.n_samples,
            "masked_features": n_columns - observed,
            "dropped_features": observed - found.n_features,
            "constant_features": int(found.totals["constant"].sum()),
            "filled_values": 0 if self.options.missing == "drop" else found.n_gaps,
        }

    def make_room(self, width: int) -> int:
        """Tile for blocks of this width, or refuse; and say how many of them a basis may hold."""
        wider = replace(self.method, block=max(width, self.method.block))
        if not planner.fits(self.job, wider, self.resources):
            raise planner.refusal(self.job, [wider], self.resources)
        passes = self.covariance.passes
        passes.tile = partial(planner.require_tiling, self.job, wider, self.resources, current=passes.tiling)
        return planner.basis_blocks(self.job, wider, self.resources)

    def times(self, vectors: np.ndarray, dtype: np.dtype | None = None) -> np.ndarray:
        """A·vectors."""
        if (fit := self.covariance.fit) is None:
            return self._product(add_across, vectors, dtype).unscaled
        return self._product(images_of, vectors[fit.columns] * fit.scale[:, None], dtype).unscaled

    def adjoint_times(self, vectors: np.ndarray, dtype: np.dtype | None = None) -> Columns:
        """Aᴴ·vectors, with each column's fit."""
        if self.method.by_rows:
            product = self.over_columns(self._product(add_across, vectors.conj(), dtype).unscaled, 0)
            return Columns(product.conj(), self.row_facts())
        columns = self._product(images_of, vectors.conj(), dtype)
        return Columns(np.nan_to_num(columns.unscaled.conj(), copy=False), columns.facts)

    def kernel_times(self, vectors: np.ndarray, dtype: np.dtype | None = None) -> np.ndarray:
        """A·Aᴴ·vectors: one pass over strips of columns, and two over strips of rows."""
        if self.method.by_rows:
            return self.times(self.adjoint_times(vectors, dtype).scaled, dtype)
        return self._product(add_product, vectors.conj(), dtype).unscaled.conj()

    def covariance_times(self, vectors: np.ndarray, dtype: np.dtype | None = None) -> np.ndarray:
        """Aᴴ·W·A·vectors: one pass over strips of rows, and two over strips of columns."""
        if (fit := self.covariance.fit) is None:
            weigh = self.covariance.scaled
            return self.adjoint_times(weigh(weigh(self.times(vectors, dtype))), dtype).scaled
        product = self._product(add_product, vectors[fit.columns] * fit.scale[:, None], dtype, fit.squares)
        return self.over_columns(product.unscaled * fit.scale[:, None], 0)

    def over_columns(self, values: np.ndarray, fill: float = np.nan) -> np.ndarray:
        """For strips of rows: values over the columns that were kept, set out over all of them."""
        assert self.covariance.fit is not None
        return spread(values.T, self.covariance.fit.columns, self.matrix.shape[1], fill).T

    def row_facts(self) -> dict[str, np.ndarray]:
        """For strips of rows: each column's fit."""
        fit, design = self.covariance.fit, self.matrix.design
        assert fit is not None and design is not None
        return {name: self.over_columns(part.T) for name, part in column_facts(fit, design.n_groups).items()}

    def _product(
        self, step: Callable, vectors: np.ndarray, dtype: np.dtype | None, squares: Any = 1
    ) -> Columns:
        """One pass of a linear step. The vectors are scaled so that their product with `squares` is safe."""
        dtype = np.dtype(dtype or self.method.dtype)
        as_pairs = vectors.dtype.kind == "c" and dtype.kind != "c"
        vectors = np.ascontiguousarray(vectors, complex).view(float) if as_pairs else vectors
        size = np.float64((abs(vectors).max(axis=1) * np.sqrt(squares)).max() or 1)
        operand = vectors / size
        self.covariance.require_passes(1, np.inf)
        self.make_room(operand.shape[1])
        emit = step is images_of
        result = self.covariance.sweep(
            "product", lambda given: partial(step, operand=given.astype(dtype)), dtype, operand, emit=emit
        )
        product = result.blocks.pop("images") if emit else result.total["product"]
        if not np.array_equal(result.operand, operand):  # a checkpoint's, which has the same span
            product = product @ np.linalg.lstsq(result.operand, operand)[0]
        product = np.multiply(product, size, order="C")
        return Columns(product.view(complex) if as_pairs else product, result.blocks)


@contextmanager
def prepare(matrix: Matrix, options: Options, checkpoint: Checkpoint | None = None) -> Iterator[Prepared]:
    """Plan, and make the first pass. Inside the context, what fits stays in the workers' memory."""
    job = job_for(matrix, options)
    resources = Resources.find(options.memory_limit, matrix=matrix)
    method = planner.choose(job, resources, options)
    if checkpoint is not None:
        method = Method(**checkpoint.agree(asdict(method)))
    tile = partial(planner.require_tiling, job, method, resources)
    with Passes(matrix, resources, tile, options.progress, checkpoint) as passes:
        yield Prepared(matrix, options, resources, job, method, survey(passes, method, options))


def job_for(matrix: Matrix, options: Options) -> Job:
    most = _most_modes(matrix, *matrix.shape, options)
    n_modes = MODES_FOR_A_FRACTION if options.fraction else options.count or DEFAULT_MODES
    gains_first = options.standardize == "variable" and len(matrix.panels) > 1
    return Job.of(matrix, min(n_modes, most), options.missing != "raise", gains_first)


def _most_modes(matrix: Matrix, n_samples: int, n_features: int, options: Options) -> int:
    design = matrix.design
    assert design is not None
    fitted = options.center * design.lost_dimensions
    most = min(n_samples - fitted, n_features)
    sizes = f"{n_samples:,} samples, less {fitted} for what is removed, and {n_features:,} features"
    if most < 1:
        raise DataError(f"There are too few samples: {sizes} leave nothing to analyse.")
    if options.count is not None and options.count > most:
        raise OptionError(f"n_modes={options.count} is too many: {sizes} give at most {most}.")
    return most
