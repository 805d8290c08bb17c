"""Statistics over seeds, folds and samples."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy import stats

CONFIDENCE = 0.95


def compute_mean_and_std(values: Sequence[float]) -> tuple[float, float | None]:
    """The sample standard deviation is None for a single value."""
    return float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else None


def compute_difference(
    values: Sequence[float], baseline: Sequence[float]
) -> tuple[float, float | None]:
    """The difference of the means, and the half-width of Welch's interval if it is defined."""
    (mean, std), (baseline_mean, baseline_std) = map(compute_mean_and_std, (values, baseline))
    if std is None or baseline_std is None or not (std or baseline_std):
        return mean - baseline_mean, None
    interval = stats.ttest_ind(values, baseline, equal_var=False).confidence_interval(CONFIDENCE)
    return mean - baseline_mean, float(interval.high - interval.low) / 2


def compute_paired_difference(differences: Sequence[float]) -> tuple[float, float | None]:
    """The mean, and the half-width of Student's interval if it is defined."""
    (mean, std), count = compute_mean_and_std(differences), len(differences)
    return mean, float(
        stats.t.interval(CONFIDENCE, count - 1)[1] * std / count**0.5
    ) if std else None


def compute_binomial_interval(success_count: int, count: int) -> tuple[float, float]:
    """Wilson's, in percent."""
    low, high = stats.binomtest(success_count, count).proportion_ci(CONFIDENCE, "wilson")
    return 100 * float(low), 100 * float(high)


def compute_mcnemar_p_value(errors: Iterable[int], baseline_errors: Iterable[int]) -> float:
    """Exact and two-sided, from the indices of the samples that each of two models gets wrong."""
    errors, baseline_errors = set(errors), set(baseline_errors)
    count = len(errors ^ baseline_errors)
    return float(stats.binomtest(len(errors - baseline_errors), count).pvalue) if count else 1.0
