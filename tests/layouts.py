"""Steer the planner, so that small data takes the paths that large data would."""

from contextlib import contextmanager
from unittest.mock import patch

from dpca.kernels import images, levels
from dpca.solvers import planner

LAYOUTS = {"rows": (True, False), "columns": (False, False), "regrouped": (False, True)}


@contextmanager
def laid_out(layout, block=None):
    """Only this layout, cut into many tasks, and an iteration's block `block` wider than its modes."""
    changes = {"LAYOUTS": [LAYOUTS[layout]], "SINGLE_TASK_BYTES": 0}
    if block is not None:
        changes["_blocks"] = lambda job: [job.n_modes + block]
    with patch.multiple(planner, **changes), large_strips():
        yield


@contextmanager
def large_strips():
    """With no allowance for their rounding, which would move such small data to float64."""
    changes = {"LEAST_ROWS": 1, "LEAST_COLUMNS": 1, "SUMMING": 0}
    with patch.object(levels, "LEAST_CELLS", 1), patch.multiple(images, **changes):
        yield
