"""Measuring how far new data has moved from the data that a model was trained on."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from pydantic import ValidationError

from boostyard.errors import BoostyardError
from boostyard.reports import LARGE_PSI, MODERATE_PSI, Drift
from boostyard_workers.data.errors import BadCell, DataError, Warn, for_message
from boostyard_workers.data.formats.tables import Table
from boostyard_workers.data.plan import ColumnType, Schema, check_format
from boostyard_workers.data.rows import Array, Rows
from boostyard_workers.data.schema.encoding import Encoder
from boostyard_workers.engine.diagnostics import profiles, samples, table_samples
from boostyard_workers.engine.diagnostics.profiles import Histogram, Profile
from boostyard_workers.engine.models.input_models import InputModel

ATTRIBUTE = "boostyard_profile"
"""The name of the booster attribute that holds the profile of the training data."""
FALSE_ALARM_CHANCE = 0.01
MIN_ROWS = 30
ROWS_PER_QUERY = 20
"""A query's rows share many values, so for a ranking model this many count as one sampled row."""
MOST_FEATURES_NAMED = 8
FIRST_LOOK_CELLS = 1 << 24
MIN_GROUPS, MAX_GROUPS = 4, 100
"""The first look decodes about `FIRST_LOOK_CELLS`, within these counts of row groups."""


def profile_of(sample: Rows, schema: Schema, time_column: str | None = None) -> str:
    """Return the profile, as JSON, of a sample of the training rows."""
    return profiles.build(sample, schema, time_column).model_dump_json()


def measure(
    model: InputModel, schema: Schema, tables: Sequence[Table], warn: Warn
) -> list[Drift] | None:
    """Return each feature's drift in a sample of `tables`, largest first, and warn if it is large.

    Each PSI is less the part that sampling alone would give, which is large for a few rows.
    Return None if the model has no profile that can be used, or if there are no rows to compare.
    """
    profile = _read_profile(model, schema, warn)
    counts = _sampled_counts(profile, schema, tables) if profile else None
    if not profile or not counts:
        return None
    names, columns = schema.feature_names(), schema.column_of_each_feature()
    rows_alike = ROWS_PER_QUERY if "qid" in model.roles else 1
    drifts, shifted = [], []
    for histogram in profile.histograms:
        trained, new = np.array(histogram.counts), counts[histogram.feature]
        if not (trained.any() and new.any()):
            return None
        beyond_chance = max(0, psi(trained, new) - rows_alike * _usual_noise(trained, new))
        drifts.append(Drift(feature=names[histogram.feature], psi=round(beyond_chance, 6)))
        column = columns[histogram.feature]
        if column.kind is ColumnType.DATETIME or column.name == profile.time_column:
            # New rows nearly always have later times, so only a change in how many lack one counts.
            trained, new = (np.array([each[:-1].sum(), each[-1]]) for each in (trained, new))
        noise = rows_alike * _rare_noise(trained, new, len(profile.histograms))
        if psi(trained, new) > LARGE_PSI + noise:
            shifted.append(drifts[-1])
    if shifted:
        warn("drift", _message(sorted(shifted, key=lambda drift: -drift.psi)))
    return sorted(drifts, key=lambda drift: -drift.psi)


def psi(expected: Array, actual: Array) -> float:
    """Return the population stability index of two histograms with the same bins.

    A bin that is empty in only one of them counts as half a row there, or the index would be
    infinite.
    """
    is_used = (expected + actual) > 0
    old, new = (np.maximum(each[is_used], 0.5) / max(1, each.sum()) for each in (expected, actual))
    return float(((new - old) * np.log(new / old)).sum())


def _usual_noise(expected: Array, actual: Array) -> float:
    """Return the mean PSI of two samples of these sizes that come from the same data."""
    freedom = np.count_nonzero(expected + actual) - 1
    return float(freedom * (1 / expected.sum() + 1 / actual.sum()))


def _rare_noise(expected: Array, actual: Array, features: int) -> float:
    """Return a PSI that sampling alone seldom gives to any of `features` unchanged features.

    Such a PSI is about (1/n + 1/m) times a chi-squared variable, whose upper quantile this bounds
    by the inequality of Laurent and Massart.
    """
    if min(expected.sum(), actual.sum()) < MIN_ROWS:
        return math.inf
    freedom = np.count_nonzero(expected + actual) - 1
    tail = math.log(features / FALSE_ALARM_CHANCE)
    quantile = freedom + 2 * math.sqrt(freedom * tail) + 2 * tail
    return float(quantile * (1 / expected.sum() + 1 / actual.sum()))


def _message(shifted: Sequence[Drift]) -> str:
    named = ", ".join(
        f"{for_message(drift.feature)} (PSI {drift.psi:.2f})"
        for drift in shifted[:MOST_FEATURES_NAMED]
    )
    if len(shifted) > MOST_FEATURES_NAMED:
        named += f" and {len(shifted) - MOST_FEATURES_NAMED:,} more"
    return (
        f"These rows differ from the model's training data in {named}, so the model may do worse "
        "on them than its scores say. Check for a change of unit, spelling or source. If the "
        "change is real, train on newer data."
    )


def _read_profile(model: InputModel, schema: Schema, warn: Warn) -> Profile | None:
    """Return the model's profile, or None if it has none. Warn if it has one that is unusable."""
    stored = model.attributes.get(ATTRIBUTE)
    if stored is None:
        return None
    problem = "The model's profile is damaged, or is that of another model. Train it again."
    try:
        with suppress(ValidationError):
            check_format(stored, profiles.PROFILE_FORMAT, "model's profile")
            profile = Profile.model_validate_json(stored)
            if profile.width == schema.width:
                return profile
    except BoostyardError as newer:
        problem = newer.message
    warn("drift_not_measured", f"Drift was not measured, which changes no prediction. {problem}")
    return None


def _sampled_counts(
    profile: Profile, schema: Schema, tables: Sequence[Table]
) -> dict[int, Array] | None:
    """Return the counts by bin in a sample of `tables`, by feature, or None if a cell is bad."""
    groups = table_samples.group_count(tables)
    cells = sum(table.rows for table in tables) * len(profile.histograms)
    first_groups = min(MAX_GROUPS, max(MIN_GROUPS, groups * FIRST_LOOK_CELLS // max(1, cells)))
    counts = _counts(profile.histograms, schema, tables, first_groups)
    if counts is None or first_groups >= min(groups, MAX_GROUPS):
        return counts
    # A few row groups of sorted or partitioned data are unlike the whole. So any feature that
    # seems to have moved is read again, from many more groups.
    doubtful = [
        histogram
        for histogram in profile.histograms
        if psi(np.array(histogram.counts), counts[histogram.feature]) > MODERATE_PSI
    ]
    recounted = _counts(doubtful, schema, tables, MAX_GROUPS) if doubtful else {}
    return None if recounted is None else counts | recounted


def _counts(
    histograms: Sequence[Histogram], schema: Schema, tables: Sequence[Table], most_groups: int
) -> dict[int, Array] | None:
    """Count a sample from `most_groups` row groups, reading only the columns of `histograms`."""
    column_of = schema.column_of_each_feature()
    wanted = {column_of[histogram.feature].name for histogram in histograms}
    columns = [column for column in schema.features if column.name in wanted]
    encoder = Encoder(schema.model_copy(update={"features": columns, "roles": {}}))
    encoded = np.flatnonzero([column.name in wanted for column in column_of])
    positions = np.searchsorted(encoded, [histogram.feature for histogram in histograms])

    pieces = [np.empty((len(histograms), 0), np.float32)]
    try:
        for group in table_samples.choose(
            tables, profiles.sample_rows(len(positions)), most_groups
        ):
            for batch in table_samples.read(group, columns):
                pieces.append(samples.by_feature(encoder.encode(batch), positions))
    except (BadCell, DataError):
        # The job fails when it reads every row, and then names the first bad one by its number.
        return None
    counts = {}
    for histogram, numbers in zip(histograms, np.hstack(pieces), strict=True):
        column = column_of[histogram.feature]
        unseen = encoder.unseen[column.name] if column.categories else 0
        counts[histogram.feature] = histogram.count(numbers, unseen)
    return counts
