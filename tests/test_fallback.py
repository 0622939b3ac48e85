"""An iteration gives way to the Gram matrix where that is then quicker, and ends on a narrow pass."""

from unittest.mock import patch

import numpy as np
import pytest
from layouts import LAYOUTS, laid_out
from reference import assert_right, exact, table, with_spectrum

import dpca
from dpca.solvers import planner
from dpca.solvers.covariance import Covariance


@pytest.fixture(params=LAYOUTS)
def iterating(request):
    """The planner starts with Lanczos, as it would on large data."""
    with laid_out(request.param), patch.multiple(planner, QUICK_SECONDS=0, FLATNESS=0):
        yield


def data(slope):
    return with_spectrum(700, 700, np.arange(1.0, 700) ** -slope, dtype="f4")


def test_a_flat_spectrum_ends_with_the_gram_matrix(iterating):
    values = data(0.01)
    assert dpca.plan(table(values, (100, 100)), 10).solver == "lanczos"
    modes = dpca.eof(table(values, (100, 100)), 10)
    assert (modes.info.solver, modes.info.passes, modes.info.reads) == ("gram", 4, 1)
    assert_right(modes, exact(values))


def test_max_passes_gives_the_error_that_the_iteration_reached(iterating):
    with pytest.raises(dpca.DpcaError, match="an estimated error of"):
        dpca.eof(table(data(0.01), (100, 100)), 10, max_passes=3)


def test_a_solver_that_was_asked_for_is_kept(iterating):
    values = data(0.01)
    modes = dpca.eof(table(values, (100, 100)), 10, solver="lanczos")
    assert modes.info.solver == "lanczos"
    assert_right(modes, exact(values))


def test_the_iteration_goes_on_if_the_gram_matrix_does_not_fit(iterating):
    values = data(0.01)
    modes = dpca.eof(table(values, (100, 100)), 10, memory_limit="25MB")
    assert modes.info.solver == "lanczos"
    assert_right(modes, exact(values))


def test_a_pass_that_is_sure_to_be_the_last_is_narrow():
    values = data(0.5)
    watching = patch.object(Covariance, "multiply", autospec=True, side_effect=Covariance.multiply)
    with laid_out("rows", block=22), watching as multiply:
        modes = dpca.eof(table(values, (100, 100)), 10, solver="lanczos")
    *wide, last = (call.args[1].shape[1] for call in multiply.call_args_list)
    assert (set(wide), last) == ({32}, 16)
    assert_right(modes, exact(values))
