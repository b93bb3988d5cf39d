"""The report of an evaluate job. Counts are sums of weights if the data has weights."""

from pydantic import JsonValue

from boostyard.views import ClassName, Notice, View

REPORT_FORMAT = 1
MODERATE_PSI, LARGE_PSI = 0.1, 0.25
"""The usual bounds in credit scoring for a moderate drift and for a large one."""


class Estimate(View):
    """A metric with its 95% interval. A value that is undefined or not finite is null."""

    value: float | None
    low: float | None
    high: float | None
    baseline: float | None
    """The metric of the best constant guess on the same rows."""
    higher_is_better: bool


class Difference(View):
    """A metric of `model` minus that of `compare_to` on the same rows, with its 95% interval."""

    difference: float | None
    low: float | None
    high: float | None


class Confusion(View):
    """How the rows of each class were predicted."""

    classes: list[ClassName]
    counts: list[list[float]]
    """A row for each true class, and a column for each predicted class."""


class Roc(View):
    """Points of a ROC curve, from the highest threshold down."""

    positive_class: ClassName
    false_positive_rate: list[float]
    true_positive_rate: list[float]
    thresholds: list[float | None]


class PrecisionRecall(View):
    """Points of a precision-recall curve, from the highest threshold down."""

    positive_class: ClassName
    precision: list[float]
    recall: list[float]
    thresholds: list[float]


class Bin(View):
    """The mean prediction and the mean outcome of the rows whose predictions are in one range."""

    predicted: float
    observed: float
    rows: int


class Decision(View):
    """What follows from calling a row positive when its probability is above `threshold`."""

    threshold: float
    precision: float | None
    recall: float | None
    f1: float | None
    true_positives: float
    false_positives: float
    false_negatives: float
    true_negatives: float


class Coverage(View):
    """The share of labels at or below the prediction of one quantile. Ideally they are equal."""

    quantile: float
    coverage: float


class Residuals(View):
    """A regressor's errors, each as the label minus the prediction."""

    mean: float
    std: float
    quantiles: dict[str, float]
    """The errors' quantiles, keyed by level, such as `0.05`."""
    edges: list[float]
    counts: list[float]
    """A histogram of the errors between `edges`. The outer bins also hold all that lie beyond."""
    by_prediction: list[Bin]
    coverage: list[Coverage] | None = None
    """For a model of quantiles."""


class Slice(View):
    """The rows that have one value, or one range of values, in a column."""

    value: JsonValue
    """The value, or text for a range. Null for the rows that have no value."""
    rows: int
    metrics: dict[str, Estimate]


class Drift(View):
    """How far a feature has moved from the training data, as its population stability index."""

    feature: str
    psi: float


class Statistics(View):
    """The part of a report that is computed from the labels and predictions."""

    rows: int
    """How many rows have a label, and so were scored."""
    main_metric: str
    """The metric by which slices are ordered."""
    metrics: dict[str, Estimate]
    confusion: Confusion | None = None
    roc: Roc | None = None
    precision_recall: PrecisionRecall | None = None
    calibration: list[Bin] | None = None
    thresholds: list[Decision] | None = None
    residuals: Residuals | None = None
    slices: dict[str, list[Slice]] = {}
    """The slices of each column that the spec names, worst first."""
    comparison: dict[str, Difference] | None = None
    notes: list[str] = []
    """Sentences on how the figures were made, and on what was left out."""


class Report(Statistics):
    """What an evaluate job found."""

    format: int = REPORT_FORMAT
    """The version of the stored report."""
    job_id: str
    model: str
    model_sha256: str
    compare_to: str | None
    compare_to_sha256: str | None
    task: str
    """`binary`, `multiclass`, `regression`, `ranking` or `survival`."""
    objective: str
    label: list[str]
    weight: str | None
    data: list[str]
    """The URIs that the rows came from."""
    held_out: str | None
    """If the spec had no `data`, the name of the eval set of the model's job that was used."""
    threshold: float | None
    """For two classes, the probability above which a row was called positive."""
    importance: dict[str, float]
    """Each feature's mean absolute SHAP value on a sample of the rows, largest first."""
    drift: list[Drift] | None
    """The features from most to least moved. Null if the model has no profile of its data."""
    warnings: list[Notice] = []
