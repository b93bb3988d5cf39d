"""Turns a spec into the JSON to submit, and finds the local files and tables that it names."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from boostyard.errors import BoostyardError
from boostyard.specs import JOB_REFERENCE, AnySpec
from boostyard.specs.python_values import MAX_DEPTH, LocalData, Place, invalid, not_finite, plain
from boostyard.transfers import Upload

MODEL_FIELDS = ("model", "init_model", "compare_to")

Slot = tuple[Any, str | int]
"""A dict or list within a spec, with the key or position of one of its values."""


class Submission:
    """A copy of a spec as JSON, with the uploads that it needs.

    Close the submission after use to delete the temporary files of its tables.
    """

    def __init__(self, spec: AnySpec | Mapping[str, Any]) -> None:
        self._spec = _as_json(plain(_with_local_models(spec)))
        if not isinstance(self._spec, dict):
            raise invalid((), "Give a dict, or a model such as TrainSpec.")
        if isinstance(spec, BaseModel):
            self._spec["kind"] = spec.kind
        self.uploads: dict[Upload, list[Slot]] = {}
        """Each file to upload, with the places in the spec that name it."""
        opened: dict[Path | int, Upload] = {}
        with ExitStack() as files:
            for holder, key in _uri_slots(self._spec):
                if isinstance(holder[key], LocalData):
                    source = holder[key].source
                    # A table that is named twice is written once, since a stream cannot be reread.
                    identity = source if isinstance(source, Path) else id(source)
                    if identity not in opened:
                        opened[identity] = files.enter_context(closing(Upload(source)))
                    self.uploads.setdefault(opened[identity], []).append((holder, key))
            self._files = files.pop_all()

    def close(self) -> None:
        self._files.close()

    def spec_with(self, uris: Mapping[Upload, str]) -> dict[str, Any]:
        """Return the spec, with the URI of its upload in place of each file and table."""
        for upload, slots in self.uploads.items():
            for holder, key in slots:
                holder[key] = uris[upload]
        return dict(self._spec)

    def may_have_lost_upload(self, error: BoostyardError) -> bool:
        """Return whether `error` may mean that someone has just deleted an upload it reuses."""
        return bool(self.uploads) and error.code == "dataset_not_found"


def path_or_source(source: Any) -> Any:
    """Return text that is not a URI as a path, and any other source as it is."""
    return Path(source) if isinstance(source, str) and "://" not in source else source


def with_text_as_paths(spec: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `spec` that uploads each existing file that it names in place of a URI.

    `submit` never does this itself. A backend may submit specs that its own users wrote, and text
    in them must not make it send its own files.
    """
    marked: dict[str, Any] = plain(_with_local_models(spec))
    for holder, key in _uri_slots(marked):
        text = holder[key]
        if type(text) is str and "://" not in text and os.path.exists(text):  # noqa: PTH110
            holder[key] = LocalData(Path(text))
    return marked


def _with_local_models(spec: Any) -> Any:
    """Mark the paths of model files, which `plain` would refuse on behalf of the spec classes."""
    if not isinstance(spec, Mapping):
        return spec
    marked = dict(spec)
    for field in MODEL_FIELDS:
        if isinstance(marked.get(field), os.PathLike):
            marked[field] = LocalData(marked[field])
    if "train" in marked:
        marked["train"] = _with_local_models(marked["train"])
    return marked


def _as_json(value: Any, place: Place = ()) -> Any:
    """Turn the spec classes within `value` into dicts, and check that its numbers are finite."""
    if isinstance(value, BaseModel):
        value = plain(value.model_dump(exclude_unset=True), place)
    if isinstance(value, float) and not math.isfinite(value):
        raise not_finite(value, place)
    if len(place) > 2 * MAX_DEPTH:
        raise invalid(place[:3], "It is nested too deeply, or contains itself.")
    if isinstance(value, dict):
        return {key: _as_json(item, (*place, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_json(item, (*place, position)) for position, item in enumerate(value)]
    return value


def _uri_slots(spec: dict[str, Any]) -> Iterator[Slot]:
    """Yield each place that takes a URI. A malformed part is left for the service to refuse."""
    if isinstance(spec.get("train"), dict):
        spec = spec["train"]
    for field in MODEL_FIELDS:
        if spec.get(field) is not None and not JOB_REFERENCE.fullmatch(str(spec[field])):
            yield spec, field
    data = spec.get("data")
    if not isinstance(data, dict):
        return
    sets: list[Slot] = [(data, field) for field in ("train", "input") if field in data]
    if isinstance(data.get("evals"), dict):
        sets += [(data["evals"], name) for name in data["evals"]]
    for section, name in sets:
        listed = section[name]
        slots: list[Slot] = [(section, name)]
        if isinstance(listed, list):
            slots = [(listed, position) for position in range(len(listed))]
        for holder, key in slots:
            is_object = isinstance(holder[key], dict) and "uri" in holder[key]
            yield (holder[key], "uri") if is_object else (holder, key)
