"""Chooses the format of a download from the extension of the path that it is saved to."""

from pathlib import Path

from boostyard.errors import BoostyardError

OTHER_MODEL_FORMATS = (".pkl", ".pickle", ".joblib", ".onnx", ".pmml", ".csv", ".parquet")
OTHER_REPORT_FORMATS = (".pdf", ".csv", ".parquet", ".xlsx", ".md", ".png")
PREDICTION_FORMATS = {".csv": "csv", ".parquet": "parquet", ".pq": "parquet", "": "parquet"}


def model_format(path: Path) -> str:
    """Return the model format for `path`, or raise if its extension names an unsupported format."""
    if path.suffix.lower() in OTHER_MODEL_FORMATS:
        raise _wrong_extension(path, "A model is saved as .ubj or .json, or as .zip for MLflow")
    if path.suffix.lower() == ".zip":
        return "mlflow"
    # XGBoost picks its parser by the same rule when it loads the file.
    return "json" if path.suffix == ".json" else "ubj"


def predictions_format(path: Path) -> str:
    """Return the predictions format for `path`, or raise if its extension is not supported."""
    if path.suffix.lower() not in PREDICTION_FORMATS:
        raise _wrong_extension(path, "Predictions are saved as .csv or .parquet")
    return PREDICTION_FORMATS[path.suffix.lower()]


def report_format(path: Path) -> str:
    """Return the report format for `path`, or raise if its extension names another format."""
    if path.suffix.lower() in OTHER_REPORT_FORMATS:
        raise _wrong_extension(path, "A report is saved as .html or .json")
    return "html" if path.suffix.lower() in (".html", ".htm") else "json"


def _wrong_extension(path: Path, rule: str) -> BoostyardError:
    return BoostyardError("wrong_ending", f"{rule}, so {path.name} would not be what it says.")
