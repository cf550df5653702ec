"""The typed model of `result.json`, for one run (`RunResult`) and for several datasets (`AcrossResult`).

The keys are the stored ones. A key marked "since format N" is absent from a result that an older format stored.
"""

from typing import Any, Literal, NotRequired, TypedDict, cast

Outcome = Literal["adopt_net", "baseline_better", "no_relevant_gain", "undecided", "no_signal"]
BLEND = "blend"  # the model name that selects the verdict's blend
OverridableSetting = Literal["metric", "margin"]  # what `pairfold report` can change after training


class SuspectedLeakEntry(TypedDict):
    """Columns that may not be known at prediction time."""

    columns: list[str]  # their names
    reason: str  # a short phrase on what makes them suspect


class DatasetEntry(TypedDict):
    """The dataset, as described in `data.json`."""

    name: str  # display name, by default that of the file
    kind: str  # name of the data type, such as table or text
    target: NotRequired[str | None]  # name of the target column; since format 3
    task: str  # binary, multiclass or regression
    labels: list[str]  # class labels in the order of their codes; empty for regression
    positive: str | None  # the positive class of a binary task
    rows: int  # number of rows
    weighted: NotRequired[bool]  # whether the rows have sample weights; since format 3
    features: list[str]  # names of the columns that the models used
    fingerprint: str  # hash of the values and the column names
    notes: list[str]  # messages on how the data was parsed
    warnings: list[str]  # messages on suspected problems in the data
    choices: NotRequired[list[str]]  # messages on automatic decisions that affect the scores; since format 2
    shown_as: NotRequired[dict[str, str]]  # display name by model name, where they differ; since format 3
    suspected_leaks: NotRequired[list[SuspectedLeakEntry]]  # those that no setting has settled; since format 4
    debug: NotRequired[bool]  # whether it is a debug run, which has no pairs and no verdict; since format 4
    excluded_rows: NotRequired[dict[str, int]]  # by reason, the number of rows that are in no score; since format 4


class MetricEntry(TypedDict):
    """The properties of the metric that reports need."""

    label: str  # display name
    sign: int  # 1 if higher is better, -1 if lower is better
    has_units: bool  # whether differences are meaningful only relative to the score
    rests_on_cut: bool  # whether the score depends on tuned decision thresholds


class DesignEntry(TypedDict):
    """The sizes of the folds, as the paired test uses them."""

    n_train: list[int]  # training and validation rows of each fold
    n_score: list[int]  # test rows of each fold
    n_splits: int  # folds per repeat
    n_rows: int  # rows that are in at least one test set
    n_rarest: int  # of those, rows in the rarest class
    n_groups: int | None  # number of groups, if the folds keep groups together
    by_time: bool  # whether the folds follow time order


class CvEntry(TypedDict):
    """The cross-validation settings."""

    folds: int  # folds per repeat; 1 for a user-defined split
    repeats: int  # repeats that were run
    seed: int  # seed of the splitter


class ModelEntry(TypedDict):
    """One model. It has either `error`, or `scores`, `mean` and `seconds`. Lists have one item per fold."""

    kind: Literal["net", "baseline"]  # the side of the comparison that it is on
    leaky: NotRequired[bool]  # present if its epoch was selected on the test set
    error: NotRequired[str]  # why it has no scores
    scores: NotRequired[list[float | None]]  # test scores; None where the metric is undefined
    mean: NotRequired[float]  # mean of the defined `scores`
    seconds: NotRequired[float]  # its own time, summed over the folds
    epochs: NotRequired[list[int]]  # nets: epochs trained
    best_epochs: NotRequired[list[int]]  # nets: the epoch whose weights were restored, from 1
    stacked: NotRequired[bool]  # nets: whether every fold used the stacked backend; since format 2
    backend_reason: NotRequired[list[str | None]]  # nets: why a fold used the Lightning backend; since format 4
    wants_more: NotRequired[list[str | None]]  # the override for a larger budget, if still improving; since format 2
    chosen: NotRequired[list[dict[str, Any]]]  # baselines: hyperparameters that the estimator selected itself
    tuned: NotRequired[list[dict[str, Any]]]  # hyperparameters that tuning selected
    cut: NotRequired[list[list[float]]]  # decision thresholds, one per class; since format 3


class SettingEntry(ModelEntry):
    """The jobs that differ only in their seed. `scores`, `mean`, `seconds` and `epochs` are means over the seeds."""

    models: NotRequired[list[str]]  # the names of the jobs; always present in `replicates`
    std: NotRequired[float | None]  # sample standard deviation of the jobs' mean scores; None for a single job


class IntervalEntry(TypedDict):
    """The uncertainty of a paired score difference."""

    se_plain: float  # standard error that treats the folds as independent; informative only
    se: float  # standard error corrected for overlapping training sets; informative only
    low: float  # lower bound of the 95 % interval
    high: float  # upper bound of the 95 % interval
    p: float  # p-value of the paired test


class PairEntry(IntervalEntry):
    """The paired comparison of two models."""

    a: str  # name of the first model
    b: str  # name of the second model
    diff: float  # mean score of `a` minus that of `b`, on the folds that both have


class SizePairEntry(PairEntry):
    """The verdict's net (`a`) against its baseline (`b`) at one training set size."""

    share: float  # fraction of the training rows


class ProbeEntry(IntervalEntry):
    """The effect of a probe on one model. For a probe with levels, the top-level values are the first level's."""

    mean: float  # mean score with the probe
    change: float  # `mean` minus the mean score without the probe
    scores: list[float]  # score on each fold with the probe
    levels: NotRequired[dict[str, "ProbeEntry"]]  # the effect at each level


class GainEntry(TypedDict):
    """A score difference over a reference, signed so that positive is better."""

    gain: float  # point estimate
    low: float  # lower bound of its interval
    high: float  # upper bound of its interval


class BlendEntry(GainEntry):
    """The weighted average of all models. Its own `gain` is the nets' share: that over the baselines' blend."""

    weights: NotRequired[dict[str, float]]  # of each non-leaky model; since format 4, and else equal among `models`
    models: list[str]  # the models with a positive weight, largest first
    against: list[str]  # the same for the blend of the baselines alone
    scores: NotRequired[list[float | None]]  # cross-fitted, on the folds that all models have; since format 4
    mean: float  # mean of the defined `scores`
    helps: bool  # whether the nets' share is significant and at least the margin
    over_advised: NotRequired[GainEntry]  # the gain over the advised model; since format 4


class AdvisedEntry(TypedDict):
    """The score of the model that `predict` uses by default."""

    model: str  # its name
    mean: float  # its mean score
    low: float  # lower bound of the 95 % interval
    high: float  # upper bound of the 95 % interval
    sentence: str  # the same in plain language


class VerdictText(TypedDict):
    """The verdict in plain language."""

    advice: NotRequired[str]  # the recommendation, after any suspected leak; it starts `sentence`; since format 3
    sentence: str  # the recommendation and its reasons
    blend_sentence: NotRequired[str]  # the recommendation on the blend, or empty; since format 3


class VerdictEntry(GainEntry, VerdictText):
    """The verdict, with the gain of `net` over `baseline`."""

    outcome: Outcome  # the decision
    net: str  # the adopted net, or else the best one
    baseline: str  # the best baseline
    margin: float  # the smallest relevant gain, in the metric's units
    detectable: float  # the smallest estimated gain that would have been adopted
    missing: list[str]  # models that failed or are unfinished
    at_stake: NotRequired[float]  # upper bound of any net's gain; since format 3
    rows_needed: NotRequired[int | None]  # estimated rows that would settle `undecided`; since format 3
    blend: NotRequired[BlendEntry | None]  # None if the metric cannot be recomputed; since format 3
    lifts: NotRequired[dict[str, float]]  # each model's gain from averaging its fold models; since format 3
    seed_lifts: NotRequired[dict[str, float]]  # each setting's gain from averaging its seeds; since format 4
    may_tip: NotRequired[bool]  # whether unmeasured `lifts` could change the outcome; since format 3
    best_roc_auc: NotRequired[float | None]  # of any model, if the metric scores predicted classes; since format 3


class RunResult(TypedDict):
    """The contents of a run's `result.json`."""

    format: int  # version of the storage format
    dataset: DatasetEntry  # the data
    metric: str  # name of the metric of all scores
    scale: MetricEntry  # stored since format 3, and added when an older result is loaded
    margin: float | str  # as configured: in the metric's units, or a percentage such as "1%"
    chance: float  # mean score of a dummy prediction that ignores the features
    models: dict[str, ModelEntry]  # each job by name, in the order of the config
    # Each setting by name if any has several seeds, else empty. The keys below then name settings; since format 4.
    replicates: NotRequired[dict[str, SettingEntry]]
    pairs: list[PairEntry]  # every pair of finished models, nets first
    verdict: VerdictEntry | None  # None without both a finished net and a finished baseline
    advised: NotRequired[AdvisedEntry | None]  # None for a debug run, or if no model may predict; since format 4
    probes: dict[str, dict[str, ProbeEntry]]  # by probe, then by model
    size_gaps: list[SizePairEntry]  # from the `size` probe, by increasing size
    folds_left_out: list[int]  # indices of the folds on which the metric is undefined
    design: DesignEntry  # the sizes of the folds
    command: str  # the command line that made the run
    environment: dict[str, str | None]  # package versions, device and git commit
    cv: CvEntry  # the cross-validation settings
    swept: dict[str, dict[str, Any]]  # for each job of a sweep, its swept values by key
    merged: NotRequired[dict[str, list[str]]]  # for a model, the identical jobs that it replaces; since format 2
    only_tried: NotRequired[list[str]]  # nets trained with `fast_dev_run`; since format 2
    chosen_afterwards: list[OverridableSetting]  # settings that were changed after training
    judged_anew: NotRequired[dict[str, Outcome | None]]  # stored outcome by path of an older run; since format 3
    about_probes: dict[str, str]  # a description of each probe
    caveats: list[str]  # messages on the limits of the result


def get_settings(result: RunResult) -> dict[str, SettingEntry]:
    """Return the models that `result` compares: its `replicates`, or without any, its jobs."""
    return result.get("replicates") or cast(dict[str, SettingEntry], result["models"])


def get_weighted_blend(result: RunResult) -> BlendEntry | None:
    """Return the blend of the verdict of `result`, unless there is none or it was stored without weights."""
    blend = result["verdict"].get("blend") if result["verdict"] else None
    return blend if blend and "weights" in blend else None


class AcrossPairEntry(TypedDict):
    """The comparison of two models over several datasets."""

    a: str  # the model with the better mean rank
    b: str  # the other model
    wins: int  # datasets on which `a` scores better
    ties: int  # datasets on which both score the same
    losses: int  # datasets on which `b` scores better
    p: float  # p-value of Wilcoxon's signed-rank test
    p_holm: float  # `p` after Holm's correction
    better: str | None  # the better model, if the difference is significant


class AcrossRunEntry(TypedDict):
    """The summary of one run, which is a row of the results table."""

    folders: list[str]  # paths of its run directories
    task: str  # binary, multiclass or regression
    rows: int  # number of rows in the dataset
    metric: str  # name of the metric
    chance: float  # mean score of a dummy prediction
    means: dict[str, float]  # mean score of each finished model
    stds: dict[str, float]  # standard deviation over the seeds, of each model that has several; since format 4
    best: list[str]  # models with the best mean score
    tied: list[str]  # other models that are not significantly worse
    failed: list[str]  # models that raised an error
    unfinished: list[str]  # models that were interrupted
    outcome: Outcome | None  # None without a verdict, or while a model is unfinished


class AcrossDatasetEntry(TypedDict):
    """The runs on one dataset."""

    runs: list[str]  # names of all its runs
    counted: list[str]  # those that use the first run's metric, whose scores are averaged for the ranks


class AcrossResult(TypedDict):
    """The value of the key `across` in the top-level `result.json` of several datasets."""

    n_datasets: int  # number of ranked datasets
    ranks: dict[str, float]  # mean rank of each ranked model, best first
    test: Literal["friedman", "wilcoxon"] | None  # the test that gave `p`
    p: float | None  # p-value of "all models are equal"; None with too few datasets
    pairs: list[AcrossPairEntry]  # every tested pair of ranked models
    groups: list[list[str]]  # maximal ranges of `ranks` that contain no significant pair
    verdicts: dict[str, int]  # number of datasets by outcome, `mixed` or `no_verdict`
    unranked: list[str]  # models that only some datasets have
    left_out: dict[str, str]  # for each dataset that is not ranked, the reason
    datasets: dict[str, AcrossDatasetEntry]  # by the name of each dataset's first run
    runs: dict[str, AcrossRunEntry]  # by run name
    sentence: str  # the result in plain language
    caveats: list[str]  # messages on the limits of the result
