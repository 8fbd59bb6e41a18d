"""A Gaussian process over the unit cube, with a Matérn 5/2 kernel."""

import numpy
from scipy import linalg, optimize, special

from jupysweep.search.samplers.cube import Array

_LENGTH = 0.35  # What a length is expected to be, times the root of the number of axes.
_SIGNAL, _NOISE = 0.7, 0.13  # And the variances.
_DOUBT = 0.8  # The deviation of the logarithm of each.
_UNLIKE = 0.5  # How far apart two values of an unordered choice are.


def normal_scores(values: Array) -> Array:
    """The normal scores of the values' ranks, so that neither a metric's scale nor an outlier matters."""
    ordered = numpy.sort(values)
    ranks = ordered.searchsorted(values) + ordered.searchsorted(values, "right")
    return special.ndtri(ranks / (2 * len(values)))  # type: ignore[no-any-return]


def expected_improvement(mean: Array, deviation: Array, best: float) -> Array:
    gain = numpy.maximum((best - mean) / deviation, -7)
    density = numpy.exp(-gain * gain / 2) / numpy.sqrt(2 * numpy.pi)
    return deviation * (gain * special.ndtr(gain) + density)  # type: ignore[no-any-return]


class GP:
    """A Gaussian process on rows, each of which has a place on each axis, and then *trends*.

    Trends are known functions of the place, in which the model is also linear.
    Each trend's weight has a deviation of 1, and there is a constant among them. A row's *doubt* adds to the noise's
    variance.
    """

    def __init__(self, unordered: Array) -> None:
        self._unordered, self._axes = unordered, len(unordered)
        self._expected = numpy.log([*[_LENGTH * self._axes**0.5] * self._axes, _SIGNAL, _NOISE])
        self._logs = self._expected.copy()  # Of the lengths, and of the two variances.

    def _gaps(self, one: Array, other: Array) -> Array:
        """The squared gaps between two sets of rows, by axis."""
        gaps = (one.T[: self._axes, :, None] - other.T[: self._axes, None, :]) ** 2
        gaps[self._unordered] = numpy.where(gaps[self._unordered] > 0, _UNLIKE**2, 0)
        return gaps  # type: ignore[no-any-return]

    def _smooth(self, logs: Array, gaps: Array) -> tuple[Array, Array]:
        """The kernel, and its slope by the squared distance."""
        r = numpy.sqrt(5 * numpy.tensordot(numpy.exp(-2 * logs[:-2]), gaps, 1))
        decay = numpy.exp(logs[-2] - r)
        return (1 + r + r * r / 3) * decay, (1 + r) * decay * (5 / 3)

    def _linear(self, one: Array, other: Array) -> Array:
        return 1 + one[:, self._axes :] @ other[:, self._axes :].T  # type: ignore[no-any-return]

    def distances(self, rows: Array, asked: Array) -> Array:
        """The distance from each of `asked` to the nearest row, on the axis where they differ most.

        An axis counts as far as it matters.
        """
        lengths = numpy.exp(self._logs[:-2])
        gaps = self._gaps(rows, asked) * (lengths.min() / lengths)[:, None, None] ** 2
        return numpy.sqrt(gaps.max(0).min(0))  # type: ignore[no-any-return]

    def fit(self, rows: Array, values: Array, doubts: Array | float = 0) -> None:
        """Take a few steps towards the likeliest lengths and variances."""
        gaps, linear, eye = self._gaps(rows, rows), self._linear(rows, rows), numpy.eye(len(rows))

        def loss(logs: Array) -> tuple[float, Array]:
            smooth, slope = self._smooth(logs, gaps)
            lower = linalg.cho_factor(
                smooth + linear + (numpy.exp(logs[-1]) + 1e-4 + doubts) * eye, lower=True
            )
            inverse = linalg.cho_solve(lower, eye)
            weights, off = inverse @ values, (logs - self._expected) / _DOUBT
            by_kernel = inverse - numpy.outer(weights, weights)
            by_length = numpy.tensordot(gaps, by_kernel * slope, 2) * numpy.exp(-2 * logs[:-2])
            slopes = numpy.r_[by_length, (by_kernel * smooth).sum(), by_kernel.trace() * numpy.exp(logs[-1])]
            total = (values @ weights + off @ off) / 2 + numpy.log(lower[0].diagonal()).sum()
            return total, slopes / 2 + off / _DOUBT

        bounds = [(each - 6, each + 4) for each in self._expected]
        self._logs = optimize.minimize(loss, self._logs, jac=True, bounds=bounds, options={"maxiter": 8}).x

    def predict(
        self, rows: Array, values: Array, asked: Array, doubts: Array | float = 0
    ) -> tuple[Array, Array]:
        """The mean and deviation at each. Rows past the values are being tried: they only lessen the deviation."""
        both = numpy.concatenate([rows, asked])
        kernel = self._smooth(self._logs, self._gaps(rows, both))[0] + self._linear(rows, both)
        own, count = kernel[:, : len(rows)], len(values)
        noise = numpy.exp(self._logs[-1]) + 1e-4 + doubts
        lower = linalg.cholesky(own + noise * numpy.eye(len(rows)), lower=True)
        whitened = linalg.solve_triangular(lower, kernel[:, len(rows) :], lower=True, check_finite=False)
        mean = linalg.solve_triangular(lower[:count, :count], values, lower=True) @ whitened[:count]
        prior = numpy.exp(self._logs[-2:]).sum() + 1 + (asked[:, self._axes :] ** 2).sum(1)
        return mean, numpy.sqrt(numpy.maximum(prior - (whitened * whitened).sum(0), 1e-6))
