"""The `loader_module` of an exported MLflow model, which gives `Model` MLflow's interface."""

import importlib
from collections.abc import Mapping
from typing import Any

from ..errors import BoostyardError
from .floats import as_stored
from .model import Model

EXACT_FLOATS = 2**53
"""From this size on, a 64-bit float no longer tells neighbouring whole numbers apart."""


class PyfuncModel:
    def __init__(self, model: Model) -> None:
        self._model = model

    def predict(self, model_input: Any, params: Mapping[str, Any] | None = None) -> Any:
        """Return a pandas frame of a predict job's columns. `params` go to `Model.predict`."""
        try:
            return self._score(model_input, params or {})
        except BoostyardError as error:
            # MLflow's server shows the caller the message of its own exceptions only.
            refusal = importlib.import_module("mlflow.exceptions").MlflowException
            raise refusal.invalid_parameter_value(f"{error.code}: {error.message}") from error

    def _score(self, frame: Any, options: Mapping[str, Any]) -> Any:
        pandas = importlib.import_module("pandas")
        # MLflow makes a frame of any input, unless the model has no input signature.
        if not isinstance(frame, pandas.DataFrame):
            message = "Give a pandas frame, or send dataframe_records, dataframe_split or CSV."
            raise BoostyardError("not_a_table", message)
        if not len(frame):  # An empty list of scores would not name the output's columns.
            return self._model.predict(frame, **options)
        self._refuse_rounded_categories(frame)
        # The frame may come from a JSON request. Its rows are scored as records, so that the
        # model's `null_values` apply as they do to a predict job's JSON.
        records = self._model.predict(frame.to_dict("records"), **options)
        scores = pandas.DataFrame(records, index=frame.index)
        return scores.astype(dict.fromkeys(scores.select_dtypes("float"), "float32"))

    def _refuse_rounded_categories(self, frame: Any) -> None:
        """Refuse large ids that pandas turned into floats because their column has a gap."""
        for name in (column.name for column in self._model.features if column.categories):
            if frame[name].dtype.kind == "f" and (frame[name].abs() >= EXACT_FLOATS).any():
                raise BoostyardError(
                    "type_conflict",
                    f"Column {name!r} has categories of 2^53 or more as floats, which may have "
                    "been rounded to other categories. Give them as text.",
                )


def _load_pyfunc(path: str, model_config: Mapping[str, Any]) -> PyfuncModel:
    """Load the model file at `path`. MLflow calls this, with the `config` from `MLmodel`."""
    model = Model.load(path, **model_config)
    # MLflow widens a float32 column, after which its -999.9 no longer equals the marker -999.9.
    # A whole number that float32 rounds is not added, because it may be a real count or id.
    narrowed = as_stored(model.missing, 32).tolist()
    widened = {each for each in narrowed if each % 1 > 0 or abs(each) >= 2**63}
    if not widened.issubset(model.missing):
        model = Model.load(path, **{**model_config, "missing": [*model.missing, *widened]})
    return PyfuncModel(model)
