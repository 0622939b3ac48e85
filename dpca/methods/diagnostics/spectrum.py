"""What tests and limits need to know of a model's spectrum."""

from dpca.errors import OptionError
from dpca.methods.results.model import Model


def freedom(model: Model) -> int:
    """The samples, less what the mean, the seasonal cycle and the trend took."""
    return model.info.n_samples - model.calendar.rank


def remainder(model: Model) -> tuple[float, float]:
    """The variance outside the modes, and its error."""
    error = model.eigenvalues @ model.info.error + 1e-14 * model.total_variance
    return max(0.0, model.total_variance - model.eigenvalues.sum()), float(error)


def require_normal_theory(model: Model, action: str) -> None:
    model.require_plain(action)
    if not model.info.center or model.scores.dtype.kind == "c":
        raise OptionError(f"{action} is for the EOFs of real data with its mean removed (center=True).")
