"""The regressors whose fit is removed from every column."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Design:
    """One row per sample: indicators of `n_groups` seasons, then the `dense` columns.

    The dense columns are the constant 1, then `degree` terms of the trend, then any annual harmonics.
    `base` marks the samples that the seasons and harmonics are fitted on, where that is not all of them.
    `weights` says how much each sample counts in every sum over the samples, where they are not alike.
    """

    dense: np.ndarray
    degree: int = 0
    groups: np.ndarray | None = None
    n_groups: int = 0
    base: np.ndarray | None = None
    weights: np.ndarray | None = None

    @classmethod
    def constant(cls, n_samples: int) -> Self:
        return cls(np.ones((n_samples, 1), np.int8))

    @property
    def size(self) -> int:
        return self.n_groups + self.dense.shape[1]

    @property
    def lost_dimensions(self) -> int:
        """Those that the fit takes out of the samples' space. A base period's cycle takes none."""
        return self.size - bool(self.n_groups) if self.base is None else self.degree + 1

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        groups, base, weights = (v if v is None else v[rows] for v in (self.groups, self.base, self.weights))
        return replace(self, dense=self.dense[rows], groups=groups, base=base, weights=weights)

    def mass(self, present: np.ndarray) -> float:
        """The total weight of the rows that are marked."""
        return float(np.count_nonzero(present) if self.weights is None else self.weights[present].sum())

    def times(self, coefficients: np.ndarray, step: np.ndarray | float = 0) -> np.ndarray:
        """The regressors times the coefficients, plus `step`. Rows that are all alike are given as one."""
        if self.size == 1:
            return coefficients + step
        fitted = self.dense.astype(coefficients.dtype) @ coefficients[self.n_groups :] + step
        return fitted if self.groups is None else fitted + coefficients[self.groups]

    def sums(self, values: np.ndarray) -> np.ndarray:
        """The regressors, transposed, times real values. The sums are taken in float64."""
        dense, width = self.dense.T.astype(float) @ values.astype(float), values.shape[1]
        if self.groups is None:
            return dense.astype(values.dtype)
        places = self.groups[:, None] * np.intp(width) + np.arange(width)
        by_group = np.bincount(places.ravel(), values.ravel(), self.n_groups * width)
        return np.vstack([by_group.reshape(-1, width), dense], dtype=values.dtype)

    def patch_order(self, order: str) -> str:
        """Tall patches suit columns that lie together, unless they would meet many groups."""
        return order if self.n_groups <= 12 else "C"

    def compact(self) -> tuple[np.ndarray, np.ndarray]:
        """Which regressors these rows touch, and their values: few rows meet few of a year's days."""
        if self.groups is None:
            return np.arange(self.size), self.dense.astype(float)
        present = np.unique(self.groups)
        touched = np.concatenate([present, np.arange(self.n_groups, self.size)])
        return touched, np.hstack([self.groups[:, None] == present, self.dense], dtype=float)
