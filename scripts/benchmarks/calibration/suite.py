"""Aggregate many simulated runs of each scenario into rates, and print them."""

from collections import Counter
from dataclasses import astuple, dataclass

import numpy as np
from joblib import Parallel, delayed

from benchmarks.calibration.scenarios import FAST_SCENARIOS, make_default_model_scenarios
from benchmarks.calibration.simulation import BlendEvaluation, Evaluation, Scenario, SimulatedRun
from benchmarks.printing import print_header, print_row

N_FAST_DRAWS, N_DEFAULT_MODEL_DRAWS = 300, 100


@dataclass
class BlendRates:
    """The calibration of the blend's line and of the advised model's interval, at the default margin."""

    gain_coverage: float
    gain_error_rate: float
    net_share_coverage: float
    net_share_error_rate: float
    advised_score_coverage: float

    @classmethod
    def from_evaluations(cls, evaluations: list[BlendEvaluation]) -> "BlendRates":
        """Average `evaluations`."""
        rows = [
            (*astuple(item.over_advised), *astuple(item.net_share), item.covers_advised_score) for item in evaluations
        ]
        return cls(*np.mean(rows, 0).tolist())


@dataclass
class Rates:
    """The calibration of one scenario and metric. Coverage and error rate are the worst over the margins tried."""

    coverage: float
    delivered_coverage: float
    error_rate: float
    relative_width: float  # of the interval, relative to that of the corrected t-test
    mean_repeats: float
    outcomes: Counter
    blend: BlendRates


def measure_rates(scenario: Scenario, n_draws: int, first_seed: int = 0) -> dict[str, Rates]:
    """Simulate `n_draws` runs of `scenario` with seeds from `first_seed`, and return the rates for each of its metrics.

    Each run is evaluated with the default margin and, if the net truly leads, with that lead as the margin.
    """
    runs = [SimulatedRun(scenario, seed) for seed in range(first_seed, first_seed + n_draws)]
    blend_evaluations = []
    for run in runs:
        blend_evaluations.append({metric: run.evaluate_blend(metric) for metric in scenario.metrics})
        run.population_predictions = None  # those of all runs would exceed memory
    rates = {}
    for metric in scenario.metrics:
        default = [run.evaluate(metric) for run in runs]
        true_gain = _average(default, "delivered_gain")
        by_margin = [default]
        if scenario.varies_margin and true_gain > 0:
            by_margin.append([run.evaluate(metric, true_gain) for run in runs])
        rates[metric] = Rates(
            coverage=min(_average(evaluations, "covers") for evaluations in by_margin),
            delivered_coverage=min(_average(evaluations, "covers_delivered") for evaluations in by_margin),
            error_rate=max(_average(evaluations, "is_wrong") for evaluations in by_margin),
            relative_width=_average(default, "half_width") / _average(default, "corrected_t_half_width"),
            mean_repeats=_average(default, "n_repeats"),
            outcomes=Counter(evaluation.outcome for evaluation in default),
            blend=BlendRates.from_evaluations([by_metric[metric] for by_metric in blend_evaluations]),
        )
    return rates


def run_suite() -> None:
    """Measure all scenarios in parallel, and print the verdict's and then the blend's rates for each metric."""
    jobs = [(scenario, N_FAST_DRAWS) for scenario in FAST_SCENARIOS]
    jobs += [(scenario, N_DEFAULT_MODEL_DRAWS) for scenario in make_default_model_scenarios()]
    print_header("scenario", "metric", "covers, %", "delivered, %", "wrong, %", "width", "repeats", "decided, %")
    results = Parallel(-1, return_as="generator")(delayed(measure_rates)(*job) for job in jobs)
    blend_rows = []
    for (scenario, _), rates_by_metric in zip(jobs, results, strict=True):
        for metric, rates in rates_by_metric.items():
            print_row(scenario.name, metric, *_format_rates(rates))
            blend_rows.append([scenario.name, metric, *(f"{100 * rate:.1f}" for rate in astuple(rates.blend))])
    print_header(
        "scenario", "metric", "gain covers, %", "wrong, %", "nets' share covers, %", "wrong, %", "score covers, %"
    )
    for row in blend_rows:
        print_row(*row)


def _format_rates(rates: Rates) -> list[str]:
    """Format `rates` as table cells."""
    decided_rate = 1 - rates.outcomes["undecided"] / rates.outcomes.total()
    return [
        *(f"{100 * rate:.1f}" for rate in (rates.coverage, rates.delivered_coverage, rates.error_rate)),
        "" if np.isnan(rates.relative_width) else f"{rates.relative_width:.2f}",
        f"{rates.mean_repeats:.1f}",
        f"{100 * decided_rate:.0f}",
    ]


def _average(evaluations: list[Evaluation], field_name: str) -> float:
    """Return the mean of the field `field_name` over `evaluations`."""
    return float(np.mean([getattr(evaluation, field_name) for evaluation in evaluations]))
