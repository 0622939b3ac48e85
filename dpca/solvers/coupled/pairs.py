"""The singular vectors of AᴴB for two prepared matrices, either of which may be whitened first.

A whitened side is cut to its leading EOFs, which makes AᴴB thin enough to factor. With neither whitened,
the block iteration runs on BᴴAAᴴB, and AᴴB is never formed.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from dpca.errors import DataError
from dpca.kernels.workspace import double
from dpca.options import DEFAULT_MODES
from dpca.solvers.coupled.side import Side
from dpca.solvers.iteration import iterate
from dpca.solvers.prepared import MODES_FOR_A_FRACTION
from dpca.solvers.ritz import EPS, Basis, Goal, Ritz, adjoint, deflate
from dpca.solvers.solve import Solution, solve
from dpca.solvers.views import View

PROBES = 16  # random vectors, which estimate the part of ‖AᴴB‖² that lies outside the iteration's basis
SPARE = 4  # vectors beyond the modes, when the start is already the answer


@dataclass(frozen=True)
class Whitened:
    """A side's leading EOFs. `series` = A·`weights`, and A is near `series`·`patterns`ᴴ."""

    side: Side
    series: np.ndarray
    weights: np.ndarray
    patterns: np.ndarray
    error: float  # the angle by which the EOFs' span may be off
    dtype: np.dtype

    @classmethod
    def of(cls, side: Side, whiten: float, n_eofs: int) -> "Whitened":
        prepared = side.prepared
        most = prepared.most_modes
        found = solve(replace(prepared, options=replace(prepared.options, n_modes=min(n_eofs, most))))
        scores, components = (
            np.nan_to_num(np.asarray(a)) for a in (found.scores, found.columns["components"])
        )
        scores = side.shared(scores).astype(double(scores.dtype))
        _, singular, turn = np.linalg.svd(scores, full_matrices=False)
        gain = (singular / np.sqrt(prepared.survey.n_samples - 1)) ** whiten
        vectors = components.conj() @ adjoint(turn)
        is_cut = n_eofs == len(singular) < most
        error = found.report["angle_error"][-1] if is_cut else found.report["error"].max()
        dtype = np.dtype(found.report["precision"])
        return cls(side, scores @ adjoint(turn) / gain, vectors / gain, vectors * gain, error, dtype)

    @property
    def goal(self) -> Goal:
        total, most = float(np.linalg.norm(self.series) ** 2), self.series.shape[1]
        return replace(self.side.goal, total=total, most=most, noise=0, bulk=0)


@dataclass(frozen=True)
class Variates:
    """One side's modes. Without `patterns`, they are the side's product with the other's series."""

    series: np.ndarray
    patterns: np.ndarray | None = None
    weights: np.ndarray | None = None  # where they are not the patterns


@dataclass(frozen=True)
class Pairs:
    """Sizes are shares of ‖A‖²‖B‖². ‖AᴴB‖² is `known` plus the mean of ‖Aᴴ·probe‖² over the `probes`."""

    a: Variates
    b: Variates
    squares: np.ndarray
    known: float
    probes: np.ndarray | None
    dtype: np.dtype
    accuracy: dict


@dataclass(frozen=True)
class Coupling:
    sides: tuple[Solution, Solution]
    singular_values: np.ndarray
    total: float  # the sum of the squares of all singular values, kept or not
    total_error: float  # its standard error, which is 0 where it is exact


def couple(x: Side | Whitened, y: Side | Whitened, count: int | None, fraction: float | None) -> Coupling:
    """The leading pairs: so many, or the fewest that reach this fraction of the squared covariance."""
    # B is the side that keeps all its features, or else the narrower, since the vectors run over them.
    swap = isinstance(x, Side) and (isinstance(y, Whitened) or x.width < y.width)
    a, b = (y, x) if swap else (x, y)
    wanted = MODES_FOR_A_FRACTION if fraction else count or DEFAULT_MODES
    while True:
        goal = _goal(a.goal, b.goal, wanted)
        if isinstance(a, Whitened):
            pairs = _factored(a, b, goal)
        else:
            assert isinstance(b, Side)
            pairs = _iterated(a, b, goal)
        found = _with_maps(a, b, pairs)
        if fraction:
            reach = np.searchsorted(np.cumsum(found.singular_values**2), fraction * found.total * (1 - 1e-12))
            if reach == wanted < goal.most:
                wanted *= 2
                continue
            if reach + 1 < len(pairs.squares):
                found = _with_maps(a, b, _leading(pairs, int(reach) + 1))
        return replace(found, sides=found.sides[::-1]) if swap else found


def _goal(a: Goal, b: Goal, count: int) -> Goal:
    """For AᴴB over ‖A‖‖B‖. Either side's rounding is magnified by at most the norm of the other."""
    most = min(a.most, b.most)
    noise = a.noise / a.total + b.noise / b.total + (10 * EPS) ** 2
    bulk = a.bulk / a.total + b.bulk / b.total
    return Goal(
        min(count, most), None, most, max(a.tol, b.tol), 1, noise, max(a.rank_share, b.rank_share), bulk
    )


def _require_modes(count: int) -> None:
    if not count:
        raise DataError("There is no covariance to analyse: the two fields are uncorrelated to rounding.")


def _factored(a: Whitened, b: Side | Whitened, goal: Goal) -> Pairs:
    """The SVD of the thin BᴴA, in float64 if the smallest mode calls for it."""
    norm = np.sqrt(a.goal.total) * np.sqrt(b.goal.total)
    planned = b.dtype if isinstance(b, Whitened) else np.dtype(b.prepared.method.dtype)
    for dtype in (planned, double(planned)):
        if isinstance(b, Whitened):
            cross = adjoint(b.series) @ a.series
        else:
            cross = b.adjoint_times(a.series, dtype).scaled
        right, singular, left = np.linalg.svd(cross / norm, full_matrices=False)
        count = min(goal.wanted(singular), int(np.sum(singular**2 > goal.floor(singular**2))))
        _require_modes(count)
        if isinstance(b, Whitened) or goal.within_reach(singular[:count] ** 2, dtype):
            break

    def variates(side: Side | Whitened, vectors: np.ndarray) -> Variates:
        if isinstance(side, Side):
            return Variates(side.times(vectors, dtype), vectors)
        return Variates(side.series @ vectors, side.patterns @ vectors, side.weights @ vectors)

    shift = singular[0] * (a.error + (b.error if isinstance(b, Whitened) else 0) + np.finfo(dtype).eps)
    gaps = abs(np.diff(singular, prepend=np.inf, append=0))
    angles = np.arcsin(shift / np.maximum(np.minimum(gaps[:-1], gaps[1:]), shift))
    accuracy = {"solver": "svd", "error": shift / singular[:count], "angle_error": angles[:count]}
    sides = variates(a, adjoint(left)[:, :count]), variates(b, right[:, :count])
    return Pairs(*sides, singular[:count] ** 2, np.sum(singular**2), None, dtype, accuracy)


def _iterated(a: Side, b: Side, goal: Goal) -> Pairs:
    """Three or four passes a step, each over one side. The series come with them."""
    assert goal.count is not None
    n_rows, a_total, b_total = len(a.rows), a.goal.total, b.goal.total

    def product(vectors: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        own = b.times(vectors, dtype)
        other = a.kernel_times(own / np.sqrt(a_total), dtype)
        products = b.adjoint_times(other / b_total, dtype).scaled / np.sqrt(a_total)
        return products, np.vstack([own, other])

    total, series = None, None
    width = max(b.prepared.method.block, goal.count + max(22, goal.count // 2))
    if n_rows < b.width and a.affords_gram and b.affords_gram:
        width = goal.count + SPARE
        total, series = _from_grams(a.gram() / a_total, b.gram() / b_total, width)
    elif b.width > width:
        series = a.sketch(width)
    dtype = np.result_type(a.prepared.method.dtype, b.prepared.method.dtype)
    start = np.empty((b.width, 0)) if series is None else b.adjoint_times(series, dtype).scaled
    start = start.astype(double(dtype), copy=False)
    ritz, solver, dtype = _solve(View(b.prepared, b.width, product), goal, width, start, dtype)

    count = len(ritz.errors)
    _require_modes(count)
    squares, rotation = ritz.values[:count], ritz.rotation[:, :count]
    own, other = np.split(ritz.basis.combined("images", rotation), 2)
    sides = (
        Variates(other / np.sqrt(squares * b_total)),
        Variates(own, ritz.basis.combined("vectors", rotation)),
    )
    known, probes = (total, None) if total is not None else _beyond(ritz.basis, a, b, dtype)
    accuracy = {"solver": solver, "error": ritz.errors / 2, "angle_error": ritz.angles}
    return Pairs(*sides, squares, known, probes, dtype, accuracy)


def _solve(
    view: View, goal: Goal, width: int, start: np.ndarray, dtype: np.dtype
) -> tuple[Ritz, str, np.dtype]:
    """As `View.solve`, in the precision of both sides, and with a basis over features whatever the strips."""
    prepared = view.prepared
    resources, planned = prepared.resources, prepared.method
    method = replace(
        planned, solver="lanczos" if planned.direct else planned.solver, block=width, dtype=dtype.name
    )

    def make_room(width: int) -> int:
        block = 2 * (view.size + prepared.matrix.shape[0]) * width * double(dtype).itemsize
        fitting = int(0.4 * (resources.memory if resources.local else resources.client_memory) // block)
        return int(np.clip(fitting - 3, 2, 12))

    return iterate(view, start, method, goal, True, prepared.options.seed, make_room)


def _from_grams(a: np.ndarray, b: np.ndarray, count: int) -> tuple[float, np.ndarray]:
    """From AAᴴ and BBᴴ: ‖AᴴB‖², and the series of A's leading modes."""
    values, vectors = np.linalg.eigh(b)
    root = vectors * np.sqrt(values.clip(0))
    images = a @ root
    leading = (max(0, len(a) - count), len(a) - 1)
    series = images @ scipy.linalg.eigh(adjoint(root) @ images, subset_by_index=leading)[1]
    return float(np.vdot(a, b).real), np.linalg.qr(series[:, ::-1])[0]


def _beyond(basis: Basis, a: Side, b: Side, dtype: np.dtype) -> tuple[float, np.ndarray | None]:
    """‖AᴴB‖² is exact within the basis, and so is the rest if B is narrow. If not, probes estimate it."""
    assert basis.projected is not None
    known = float(np.trace(basis.projected).real)
    if basis.size == b.width:
        return known, None
    if a.affords(b.width) and b.affords(b.width):
        rest = a.adjoint_times(b.times(deflate(np.eye(b.width), basis.blocks), dtype), dtype).scaled
        return known + float(np.sum(abs(rest / np.sqrt(a.goal.total)) ** 2, dtype=float)) / b.goal.total, None
    random = np.random.default_rng([b.prepared.options.seed, 1])
    signs = random.choice([-1.0, 1.0], (b.width, PROBES))
    return known, b.times(deflate(signs, basis.blocks), dtype) / np.sqrt(b.goal.total)


def _leading(pairs: Pairs, count: int) -> Pairs:
    a, b = (
        replace(side, **{name: part[:, :count] for name, part in vars(side).items() if part is not None})
        for side in (pairs.a, pairs.b)
    )
    accuracy = pairs.accuracy | {name: pairs.accuracy[name][:count] for name in ("error", "angle_error")}
    return replace(pairs, a=a, b=b, squares=pairs.squares[:count], accuracy=accuracy)


def _with_maps(a: Side | Whitened, b: Side | Whitened, pairs: Pairs) -> Coupling:
    """One more pass over each side regresses it on both sides' series. The probes ride along."""
    first, probed = _solution(a, pairs.a, pairs.b, pairs, pairs.probes)
    second, _ = _solution(b, pairs.b, pairs.a, pairs, None)
    rests = probed / a.goal.total if len(probed) else np.zeros(2)
    degrees = first.report["n_samples"] - 1
    unit = (a.goal.total / degrees) * (b.goal.total / degrees)
    error = rests.std(ddof=1) / np.sqrt(len(rests))
    return Coupling(
        (first, second), np.sqrt(pairs.squares * unit), (pairs.known + rests.mean()) * unit, error * unit
    )


def _solution(
    given: Side | Whitened, own: Variates, other: Variates, pairs: Pairs, probes: np.ndarray | None
) -> tuple[Solution, np.ndarray]:
    """One side's part of the result, and ‖Aᴴ·probe‖² for each probe."""
    side = given.side if isinstance(given, Whitened) else given
    count, degrees = len(pairs.squares), side.prepared.survey.n_samples - 1
    series = np.hstack([own.series, other.series, *([] if probes is None else [probes])])
    series = series.astype(double(series.dtype))
    lengths = np.linalg.norm(series, axis=0)
    series /= np.where(lengths > 0, lengths, 1)
    found = side.adjoint_times(series, pairs.dtype)
    scaled = found.scaled
    probed = (np.linalg.norm(scaled[:, 2 * count :], axis=0) * lengths[2 * count :]) ** 2

    patterns = scaled[:, count : 2 * count] if own.patterns is None else own.patterns
    norms = np.linalg.norm(patterns, axis=0)
    gain = 1 if own.weights is None else norms
    standard = series[:, :count]
    homogeneous, heterogeneous = np.split(found.unscaled[:, : 2 * count].conj() / np.sqrt(degrees), 2, axis=1)
    maps = {
        "components": patterns.conj() / norms,
        "homogeneous": homogeneous,
        "heterogeneous": heterogeneous,
        # One side's series are correlated, so only their joint regression adds up to the field.
        "regression": np.linalg.solve(adjoint(standard) @ standard, homogeneous.T).T,
    } | ({} if own.weights is None else {"projection": own.weights.conj() * gain})
    masked = np.isnan(found.facts["scale"])[:, None]
    columns = {name: np.where(masked, np.nan, values) for name, values in maps.items()} | found.facts

    deviations = lengths[:count] * gain / np.sqrt(degrees)
    scores = np.where(side.observed[:, None], standard * deviations * np.sqrt(degrees), np.nan)[side.rows]
    precision = np.result_type(pairs.dtype, np.complex64 if scores.dtype.kind == "c" else np.float32)
    report = side.prepared.report() | pairs.accuracy | {"precision": precision.name}
    return Solution(deviations**2, scores, columns, side.prepared.variances, report), probed
