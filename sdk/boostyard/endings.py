"""Which format a download gets from the name that it is saved under."""

from pathlib import Path

from boostyard.errors import BoostyardError

OTHER_MODEL_FORMATS = (".pkl", ".pickle", ".joblib", ".onnx", ".pmml", ".csv", ".parquet")
PREDICTION_FORMATS = {".csv": "csv", ".parquet": "parquet", ".pq": "parquet", "": "parquet"}


def model_format(path: Path) -> str:
    if path.suffix.lower() in OTHER_MODEL_FORMATS:
        raise _misleading(path, "A model is saved as .ubj or .json")
    return "json" if path.suffix == ".json" else "ubj"  # As XGBoost picks its parser.


def predictions_format(path: Path) -> str:
    if path.suffix.lower() not in PREDICTION_FORMATS:
        raise _misleading(path, "Predictions are saved as .csv or .parquet")
    return PREDICTION_FORMATS[path.suffix.lower()]


def _misleading(path: Path, rule: str) -> BoostyardError:
    return BoostyardError("wrong_ending", f"{rule}, so {path.name} would not be what it says.")
