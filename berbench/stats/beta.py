"""The beta distribution, which is all that is needed of scipy and a thousandth of its load time."""

import math
from functools import lru_cache


def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


def cdf(x: float, a: float, b: float) -> float:
    """Gives the chance of at most `x`, by the continued fraction (Lentz's method)."""
    if not 0 < x < 1:
        return float(x >= 1)
    if x > (a + 1) / (a + b + 2):  # it converges slowly on this side
        return 1 - cdf(1 - x, b, a)
    c = 1.0
    d = 0.0
    fraction = 1.0
    for index in range(1, 10_000):
        m = index // 2
        top = -(a + m) * (a + b + m) if index % 2 else m * (b - m)
        term = top * x / ((a + index - 1) * (a + index))
        d = 1 / (1 + term * d or 1e-300)
        c = 1 + term / c or 1e-300
        fraction *= c * d
        if abs(c * d - 1) < 1e-13:
            break
    return math.exp(a * math.log(x) + b * math.log1p(-x) - _log_beta(a, b)) / (a * fraction)


@lru_cache(maxsize=4096)
def quantile(p: float, a: float, b: float) -> float:
    """Inverts `cdf`, by Newton's method on logarithms, in which the lower tail is nearly a line."""
    low = 0.0
    high = 1.0
    x = a / (a + b)
    for _ in range(200):
        below = cdf(x, a, b)
        if below < p:
            low = x
        else:
            high = x
        slope = math.exp(a * math.log(x) + (b - 1) * math.log1p(-x) - _log_beta(a, b))
        step = math.log(p / below) * below / slope if below and slope else math.inf
        guess = x * math.exp(min(step, 700))
        if abs(guess - x) < 1e-11 or high < 1e-11:
            break
        x = guess if low < guess < high else (low + high) / 2
    return x
