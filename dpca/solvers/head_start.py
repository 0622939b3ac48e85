"""A better probe for the survey than random vectors, from a part of the matrix. It saves a whole read."""

from functools import partial

import numpy as np

from dpca.blocked.tiling import middle
from dpca.kernels.fit import Regression, fit_columns
from dpca.kernels.products import principal_directions
from dpca.kernels.survey import Probe, prepared_product, survey_rows
from dpca.solvers.costs import SAMPLED_SHARE, Method
from dpca.solvers.covariance import Covariance

LEARNT_SHARE = 0.75  # the rest stay random, for modes that the part does not show


def head_start(covariance: Covariance, method: Method, probe: Probe) -> np.ndarray:
    """The probe's vectors, with most of them turned towards the leading modes of the middle strips."""
    matrix = covariance.passes.tiles.matrix
    part = middle(matrix.rows.edges if method.by_rows else matrix.column_edges, SAMPLED_SHARE)
    vectors = np.asarray(probe.vectors())
    with np.errstate(all="ignore"):  # the part may be empty or constant, and then teaches nothing
        product, scale = (_of_rows if method.by_rows else _of_columns)(covariance, method, probe, part)
        if np.isfinite(product).all():
            learnt = principal_directions(product)[:, : int(LEARNT_SHARE * method.block)] * scale[:, None]
            sizes = abs(learnt).max(axis=0)
            found = np.flatnonzero(sizes > 1e-6 * sizes.max())
            vectors[:, found] = learnt[:, found] / sizes[found]
    return vectors


def _of_rows(
    covariance: Covariance, method: Method, probe: Probe, part: slice
) -> tuple[np.ndarray, np.ndarray]:
    kernel = partial(survey_rows, dtype=np.dtype(method.dtype), probe=probe)
    result = covariance.passes.run("head start", lambda _: kernel, part=part, levelled=True)
    moments, weights = result.total["moments"], probe.weights
    product, scale = np.zeros((probe.size, method.block)), np.zeros(probe.size)
    if len(moments.columns):
        n_samples = int(np.count_nonzero(result.blocks["counts"]))
        weights = None if weights is None else weights[moments.columns]
        regression = Regression.of(moments, covariance.treatment.degree)
        fit, _ = fit_columns(regression, weights, covariance.treatment, n_samples)
        product[fit.columns] = prepared_product(result.total["sketch"], moments, fit, probe)
        scale[fit.columns] = fit.scale
    return product, scale


def _of_columns(
    covariance: Covariance, method: Method, probe: Probe, part: slice
) -> tuple[np.ndarray, np.ndarray]:
    dtype = np.dtype(method.dtype)
    step = covariance.probing(probe.vectors(), dtype)
    product = covariance.sweep("head start", lambda _: step, dtype, part=part).total.get("product", np.nan)
    return covariance.scaled(product * np.ones((probe.size, 1))), np.ones(probe.size)
