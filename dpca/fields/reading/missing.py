"""The missing values that xarray's decoding leaves: those out of the valid range, and undeclared markers."""

import math

import numpy as np
import xarray as xr

from dpca.errors import DataError
from dpca.kernels.patches import PATCH_CELLS

Range = tuple[float, float]

ANY_VALUE: Range = (-math.inf, math.inf)
_NETCDF_FILL = 9.969209968386869e36  # what was never written reads as this
_MARKERS = np.array(
    [-999, -999.9, -999.99, -9999, -9999.9, -99999, -999999, -32767, -32768, -9.99e8, -9.99e33, -2147483647]
    + [sign * size for size in (1e20, 1e30, 1e34, 1e35, 1e36, _NETCDF_FILL) for sign in (1, -1)],
    np.float32,
)
_NEAR = 0.5  # a marker is a real value if others reach this fraction of it


def take_valid_range(variable: xr.Variable) -> Range:
    """CF's valid range, unpacked. It moves to the encoding, since it does not hold for derived values."""
    names = [name for name in ("valid_range", "valid_min", "valid_max") if name in variable.attrs]
    stated = {name: np.ravel(variable.attrs[name]) for name in names}
    if not stated or variable.dtype.kind not in "iuf":
        return ANY_VALUE
    low, high = ANY_VALUE
    for name, limits in stated.items():
        if limits.dtype.kind not in "iuf" or len(limits) != 1 + (name == "valid_range"):
            continue
        del variable.attrs[name]
        ends = _unpacked(limits, variable.encoding)
        low = low if name == "valid_max" else float(ends[0])
        high = high if name == "valid_min" else float(ends[-1])
    variable.encoding["valid_range"] = (low, high)
    slack = 1e-6 * max((abs(end) for end in (low, high) if math.isfinite(end)), default=0)  # for rounding
    return (low - slack, high + slack) if low <= high else ANY_VALUE


def _unpacked(limits: np.ndarray, encoding: dict) -> np.ndarray:
    stored = np.dtype(encoding.get("dtype", float))
    if limits.dtype.kind == "f" and stored.kind != "f":
        return limits  # against CF, but common: limits in the unpacked type are in the unpacked units
    if encoding.get("_Unsigned") == "true":
        limits = limits.astype(f"u{stored.itemsize}")
    return limits.astype(float) * encoding.get("scale_factor", 1) + encoding.get("add_offset", 0)


def masked(values: np.ndarray, place: str, valid: Range = ANY_VALUE) -> np.ndarray:
    """The values, with NaN for those outside `valid` and for a marker such as -999 that stands alone."""
    if values.dtype.kind not in "iuf" or not values.size:
        return values
    low, high = _extremes(values)
    if low < valid[0] or high > valid[1]:
        return masked(np.where((values < valid[0]) | (values > valid[1]), np.nan, values), place)
    for end in (low, high):
        if _is_marker(float(end)) and not any(_has_near(piece, end) for piece in _pieces(values)):
            if values.dtype.kind != "f":
                raise DataError(
                    f"{place} holds {end}, far from its other values, which looks like a fill value. "
                    "Declare it as the variable's _FillValue, or make the values floats and it becomes NaN. "
                    "If it is real, open the data with xarray and assign_attrs(dpca_markers='keep')."
                )
            return masked(np.where(values == end, np.nan, values), place)
    return values


def _pieces(values: np.ndarray) -> list[np.ndarray]:
    """Views that fit in the cache, where the layout allows."""
    whole = values.ravel("K") if values.flags.forc else values
    return np.array_split(whole, min(len(whole), -(-values.size // PATCH_CELLS)))


def _extremes(values: np.ndarray) -> tuple[float, float]:
    found = ((np.fmin.reduce(piece, None), np.fmax.reduce(piece, None)) for piece in _pieces(values))
    lows, highs = zip(*found, strict=True)
    return np.fmin.reduce(lows), np.fmax.reduce(highs)


def _has_near(values: np.ndarray, marker: float) -> bool:
    return bool((values[values != marker] / marker > _NEAR).any())


def _is_marker(value: float) -> bool:
    return abs(value) < 1e38 and np.float32(value) in _MARKERS
