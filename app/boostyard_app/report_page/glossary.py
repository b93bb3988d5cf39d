"""What each metric means, in one line."""

MEANINGS = {
    "accuracy": "The share of rows whose class was predicted correctly.",
    "error": "The share of labels that were predicted wrongly.",
    "auc": "The chance that a positive row is scored above a negative one.",
    "average_precision": "The mean precision over all levels of recall.",
    "logloss": "The error of the probabilities. Confident mistakes cost the most.",
    "mlogloss": "The error of the probabilities. Confident mistakes cost the most.",
    "brier": "The mean squared error of the probabilities.",
    "precision": "Of the rows called positive, the share that are.",
    "recall": (
        "Of the positive rows, the share that were found. Read it with precision, because calling "
        "every row positive finds them all."
    ),
    "f1": "Each class's balance of precision and recall, averaged by class size.",
    "f1_binary": "The balance of precision and recall for the positive class.",
    "f1_macro": "Each class's balance of precision and recall, with all classes counted equally.",
    "rmse": "The typical error, in the label's units. Large errors count for more.",
    "rmsle": "The typical error of the logarithms, so errors count in proportion.",
    "mae": "The mean size of the error, in the label's units.",
    "mape": "The mean size of the error, as a share of the label.",
    "mphe": "An error that is squared when small, and absolute when large.",
    "r2": "The share of the label's variance that the model explains.",
    "quantile": "The pinball loss: the error of the predicted quantiles.",
    "expectile": "The squared error, with one side weighted more than the other.",
    "coverage": "The share of labels at or below the predicted quantile.",
    "poisson_deviance": "The error of the predicted counts. A perfect model scores 0.",
    "tweedie_deviance": "The error of amounts that are often 0. A perfect model scores 0.",
    "poisson-nloglik": "How unlikely the counts are under the model.",
    "gamma-deviance": "The error in proportion to the size of the label.",
    "tweedie-nloglik": "How unlikely the labels are under the model.",
    "ndcg": "How close each query's order is to the ideal. The top places count the most.",
    "map": "The mean precision at each relevant result of a query.",
    "pre": "The share of a query's top results that are relevant.",
    "cox-nloglik": "How unlikely the order of the events is under the model.",
    "aft-nloglik": "How unlikely the survival times are under the model.",
    "concordance": "The chance that, of two rows, the earlier event was given the higher risk.",
    "interval-regression-accuracy": "The share of predictions within the label's bounds.",
}

NOT_SAME_FOR_SEVERAL_CLASSES = {
    "auc": "The chance that a row of a class is scored above a row that is not of it.",
    "precision": "Of the rows predicted as a class, the share that are, averaged over the classes.",
    "recall": "Of a class's rows, the share that were found, averaged over the classes.",
}


def in_a_sentence(metric: str) -> str:
    """Return a metric's name, completed if it would otherwise read as something else."""
    return f"{metric} loss" if metric in ("quantile", "expectile") else metric


def meaning_of(metric: str, task: str) -> str:
    """Return a sentence on a metric such as `ndcg@10`, or "" if it is not known."""
    if task == "multiclass" and metric in NOT_SAME_FOR_SEVERAL_CLASSES:
        return NOT_SAME_FOR_SEVERAL_CLASSES[metric]
    return MEANINGS.get(metric.partition("@")[0], "")
