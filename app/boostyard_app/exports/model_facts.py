"""Reading what an export must know of a stored UBJSON model, without XGBoost or parsing its trees.

XGBoost sorts an object's keys. So the attributes come before the trees, and the number of outputs,
the objective and XGBoost's version come after them.
"""

import json
import re
from dataclasses import dataclass
from mmap import mmap

from boostyard.scoring.description import ATTRIBUTE, MODEL_FORMAT, Description, name_outputs
from boostyard_app.common.errors import ReplicaTooOld

_VERSION = re.compile(rb"version\[#L\0{7}\x03i(.)i(.)i(.)\}\Z", re.DOTALL)
_LENGTH_BYTES = 8


@dataclass(frozen=True)
class ModelFacts:
    description: Description
    output_names: list[str]
    xgboost_version: tuple[int, ...]


def read(content: mmap) -> ModelFacts:
    """Return the facts of the model that ends `content`. A worker must have written the model."""
    attribute = _text(content, ATTRIBUTE)
    if json.loads(attribute)["format"] > MODEL_FORMAT:
        raise ReplicaTooOld("exporting this model")
    ending = content[content.rfind(_key("learner_model_param")) :]
    version = _VERSION.search(ending)
    assert version
    description = Description.model_validate_json(attribute)
    outputs = max(int(_text(ending, "num_class")), int(_text(ending, "num_target")))
    alphas = _text(ending, "quantile_alpha") or _text(ending, "expectile_alpha")
    names = name_outputs(outputs, description.classes, alphas, description.roles)
    return ModelFacts(description, names, tuple(map(ord, version.groups())))


def _text(content: bytes | mmap, name: str) -> str:
    """Return the first text in `content` whose key is `name`, or "" if there is none."""
    prefix = _key(name) + b"SL"
    found = content.find(prefix, 0)
    if found < 0:
        return ""
    start = found + len(prefix) + _LENGTH_BYTES
    return content[start : start + int.from_bytes(content[start - _LENGTH_BYTES : start])].decode()


def _key(name: str) -> bytes:
    return b"L" + len(name).to_bytes(_LENGTH_BYTES) + name.encode()
