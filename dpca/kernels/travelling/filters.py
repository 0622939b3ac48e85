"""Linear maps along time: the analytic signal, and windows at several lags.

Series are arrays over (member, step, any number of series).
"""

import numpy as np
from scipy import fft

from dpca.kernels.fit import Fit
from dpca.kernels.products import slabs
from dpca.kernels.strip import Strip
from dpca.kernels.workspace import Workspace

PADDINGS = ("mirror", "none")


def hilbert(series: np.ndarray, padding: str, transposed: bool = False) -> np.ndarray:
    """The Hilbert transform less its mean: of the record and its mirror image, or of the record repeated."""
    length = series.shape[1]
    if padding == "none":
        frequencies = fft.fftfreq(length)
        quarter_turn = -1j * np.sign(frequencies) * (frequencies != -0.5) * (-1 if transposed else 1)
        turned = fft.ifft(fft.fft(series, axis=1) * quarter_turn[:, None], axis=1)
        return turned if np.iscomplexobj(series) else turned.real
    # A mirrored record is a sum of cosines, and the transform turns each into its sine.
    if transposed:
        cosines = np.roll(fft.dst(_centred(series), axis=1, norm="ortho"), 1, axis=1)
        cosines[:, 0] = 0
        return fft.idct(cosines, axis=1, norm="ortho")
    sines = np.roll(fft.dct(series, axis=1, norm="ortho"), -1, axis=1)
    sines[:, -1] = 0
    return _centred(fft.idst(sines, axis=1, norm="ortho"))


def analytic(series: np.ndarray, padding: str) -> np.ndarray:
    return series + 1j * hilbert(series, padding)


def analytic_adjoint(series: np.ndarray, padding: str) -> np.ndarray:
    return series - 1j * hilbert(series, padding, transposed=True)


def hilbert_losses(length: int, padding: str) -> np.ndarray:
    """Two series Q for which ‖hilbert(x)‖² = ‖x‖² − ‖Qᵀx‖²."""
    level = np.full(length, length**-0.5)
    if padding == "none":
        return np.column_stack([level, level * (-1) ** np.arange(length) * (length % 2 == 0)])
    # What would become the transform's mean.
    cosines = np.roll(fft.dst(level, norm="ortho"), 1)
    cosines[0] = 0
    return np.column_stack([level, fft.idct(cosines, norm="ortho")])


def _centred(series: np.ndarray) -> np.ndarray:
    return series - series.mean(axis=1, keepdims=True)


def windows(length: int, lags: int, step: int) -> list[slice]:
    """The steps that each lag sees."""
    return [slice(lag * step, length - (lags - 1 - lag) * step) for lag in range(lags)]


def sums_over(work: Workspace, strip: Strip, fit: Fit, operand: np.ndarray) -> np.ndarray:
    """Each column's sums, and then its sums of squares, over the rows that each operand's column marks."""
    marks = operand[strip.rows]
    rows = np.flatnonzero(marks.any(axis=1))
    total = np.zeros((len(fit.columns), 2 * operand.shape[1]), work.dtype)
    if len(rows):
        marks = marks[rows]
        for part, slab in slabs(work, strip.some_rows(rows), fit):
            columns, values, weights = (
                (slice(None), slab.T, marks[part]) if work.by_rows else (part, slab, marks)
            )
            total[columns] += np.hstack([values @ weights, abs(values) ** 2 @ weights])
    if work.by_rows and (len(rows) or work.total is None):
        work.accumulate(total)
    return total
