"""The files that make an MLflow model folder of a model.

MLflow does not write them, because it cannot be installed beside the pyarrow that Boostyard needs.
"""

import io
import json
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from ruamel.yaml import YAML

from boostyard.scoring.columns import ColumnType
from boostyard.scoring.description import Description
from boostyard_app.common.messages import StoredObject
from boostyard_app.exports import scorer_source
from boostyard_app.exports.model_facts import ModelFacts

MODEL_PATH = "data/model.ubj"
RELEASE = version("boostyard")
EXPORT_FORMAT = 1
"""The version of the folder's layout and metadata."""
LIBRARIES = ["mlflow>=3,<4", "numpy>=2.2,<3", "pandas>=2.2,<4", "pydantic>=2.12,<3", "scipy>=1.13"]
"""What MLflow's server and the copy of the scorer need, apart from XGBoost."""
PARAMS = {"output": "prediction", "sort_quantiles": False, "unseen": "missing"}
"""The options of `Model.predict` that a request may set, with their defaults."""
MLFLOW_TYPES = {str: "string", bool: "boolean", int: "long"}


def other_files(
    facts: ModelFacts, stored: StoredObject, origin: Mapping[str, str | int]
) -> dict[str, bytes]:
    """Return the content of every file but the model's own, by its path in the folder."""
    xgboost_version = ".".join(map(str, facts.xgboost_version))
    # XGBoost 3.2 is the last release for Python 3.11.
    python = "3.11" if facts.xgboost_version < (3, 3) else "3.12"
    requirements = [
        *LIBRARIES,
        f"xgboost-cpu~={xgboost_version}; sys_platform == 'linux'",
        f"xgboost~={xgboost_version}; sys_platform != 'linux'",
    ]
    flavor = {
        "loader_module": scorer_source.LOADER_MODULE,
        "code": "code",
        "data": MODEL_PATH,
        "config": _loader_config(facts.description),
        "env": {"conda": "conda.yaml", "virtualenv": "python_env.yaml"},
        "python_version": python,
    }
    exported = {"format": EXPORT_FORMAT, "release": RELEASE, "sha256": stored.sha256}
    documents: dict[str, dict[str, Any]] = {
        "MLmodel": {
            "flavors": {"python_function": flavor},
            "signature": _signature(facts),
            "model_size_bytes": stored.bytes,
            "metadata": {"boostyard": {**origin, **exported}},
        },
        "python_env.yaml": {
            "python": python,
            "build_dependencies": ["pip"],
            "dependencies": ["-r requirements.txt"],
        },
        "conda.yaml": {
            "name": "mlflow-env",
            "channels": ["conda-forge"],
            "dependencies": [f"python={python}", "pip", {"pip": requirements}],
        },
    }
    package = f"code/{scorer_source.PACKAGE}"
    return {
        **{path: _as_yaml(document) for path, document in documents.items()},
        "requirements.txt": "".join(f"{line}\n" for line in requirements).encode(),
        **{f"{package}/{path}": source for path, source in scorer_source.FILES.items()},
    }


def _loader_config(description: Description) -> dict[str, Any]:
    """Return the options of `Model.load`. MLflow lets `model_config` change only those listed."""
    return {"threads": 1, "missing": [], "infinite_as_missing": description.infinite_as_missing}


def _signature(facts: ModelFacts) -> dict[str, str | None]:
    """Return the signature, whose parts MLflow stores as JSON text.

    Every input has the type `any`, so that its values reach the scorer as they were given. MLflow's
    other types refuse or convert valid values. It also refuses CSV for such a signature, which is
    wanted, because it would read `007` as 7 and the category `NA` as missing.
    """
    description, classes = facts.description, facts.description.classes
    names = [column.name for column in description.columns]
    inputs = dict.fromkeys([*names, *description.roles.get("base_margin", [])], "any")
    if classes:
        probabilities = {f"probability_{name}": "float" for name in classes}
        outputs = {"prediction": MLFLOW_TYPES[type(classes[0])], **probabilities}
    elif len(facts.output_names) > 1:
        outputs = {f"prediction_{name}": "float" for name in facts.output_names}
    else:
        outputs = {"prediction": "float"}
    params = [
        {"name": name, "type": MLFLOW_TYPES[type(default)], "default": default, "shape": None}
        for name, default in PARAMS.items()
    ]
    # A model of LIBSVM data may have millions of features. All are numbers, and none is required.
    is_sparse = description.columns[0].holds is ColumnType.SPARSE
    return {
        "inputs": None if is_sparse else _columns(inputs),
        "outputs": _columns(outputs),
        "params": json.dumps(params),
    }


def _columns(types: Mapping[str, str]) -> str:
    return json.dumps([{"type": types[name], "name": name, "required": True} for name in types])


def _as_yaml(document: Mapping[str, Any]) -> bytes:
    yaml, stream = YAML(typ="safe", pure=True), io.BytesIO()
    # MLflow reads YAML 1.1, in which a name such as `no` or `1_000` is text only if it is quoted.
    yaml.version = (1, 1)
    yaml.default_flow_style = False
    yaml.dump(document, stream)
    return stream.getvalue()
