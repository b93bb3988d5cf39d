"""Numbers that are parsed while a file is staged mean just what their text would."""

import random

import pytest

from boostyard_workers.data import threads
from boostyard_workers.data.cells import cell_values, plain_numbers
from boostyard_workers.data.errors import DataError
from boostyard_workers.data.formats import tables
from boostyard_workers.data.formats.csv import csv_files

STYLES = [
    lambda rng: str(rng.randrange(-3, 9)),
    lambda rng: f"{rng.randrange(9)}.0",
    lambda rng: repr(rng.gauss(0, 100)),
    lambda rng: f"{rng.uniform(1, 9):.3f}",
    lambda rng: f"{rng.random():.2e}",
    lambda rng: f"{rng.randrange(20):03}",
    lambda rng: str(2 ** rng.choice([24, 53, 59]) + rng.randrange(4)),
    lambda rng: rng.choice(["", "", "", "0", "0.25"]),
]
GAPS = ["", "NA", "nan", "-nan", "?", ".", '""', " ", "-999", "-999.0"]
ODD_CELLS = [
    *["007", "+5", "-0", "-0.0", "1e5", "5.", ".5", " 2.5 ", "\u00a03", '"4"', "1.234", "1 234"],
    *["inf", "-Infinity", "+nan", "nan(1)", "1e39", "1e400", "9" * 19, "0x1F", "1_0", "\u22123"],
    *['"1,5"', '"1,234"', "$5", "5%", "true", "unknown", "2024-01-25", "20240125"],
]
OPTIONS = [
    *[{}] * 4,
    {"categorical": ["a"]},
    {"infinite_as_missing": True, "missing": [-999]},
    {"csv": {"null_values": ["-999", "unknown"]}},
    {"csv": {"decimal": ","}},
    {"csv": {"date_format": "%Y%m%d"}},
    {"weight": "b"},
    {"validation_fraction": 0.3},
]


def random_csv(rng, styles):
    rows = rng.choice([3, 45, 150])
    columns = []
    for style in styles:
        change = rng.choice([rows, rows, rng.randrange(rows)])
        later_style = rng.choice(STYLES)
        cells = [(style if row < change else later_style)(rng) for row in range(rows)]
        for pool in [GAPS] * rng.choice([0, 5]) + [ODD_CELLS] * rng.choice([0, 0, 1]):
            cells[rng.randrange(rows)] = rng.choice(pool)
        columns.append(cells)
    lines = [",".join(row) for row in zip(*columns, strict=True)]
    gap = rng.randrange(rows)
    lines[gap:gap] = [",,"] * rng.choice([0, 0, 1, 130])
    return "\n".join(["a,b,y", *lines])


def random_job(lake, seed):
    rng = random.Random(seed)
    styles = [rng.choice(STYLES), rng.choice(STYLES), rng.choice(STYLES[:3])]
    uris = [
        lake.write(f"{name}.csv", random_csv(rng, styles)) for name in "pq"[: rng.randint(1, 2)]
    ]
    if rng.random() < 0.2:
        uris[0] = {"uri": uris[0], "where": [["y", ">", 1]]}
    return uris, {"drop_missing_labels": True, **rng.choice(OPTIONS)}


def outcome(lake, uris, **options):
    """Return everything that preparing decides, with the rows bit for bit, or else its error."""
    try:
        prepared = lake.prepare(uris, **options)
    except DataError as error:
        return error.code, error.message
    rows = prepared.rows()
    roles = {role: values.tobytes() for role, values in rows.roles.items()}
    return prepared.plan.columns.model_dump(), prepared.warnings, rows.features.tobytes(), roles


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(csv_files, "BATCH_CELLS", 3 * 60)
    monkeypatch.setattr(threads, "MIN_FILE_BYTES", 0)


@pytest.mark.parametrize("seed", range(30))
def test_the_outcome_is_the_same_as_from_the_text_alone_on_any_number_of_threads(
    lake, monkeypatch, small_batches, seed
):
    uris, options = random_job(lake, seed)
    lake.threads = 1 + seed % 4
    found = outcome(lake, uris, **options)

    lake.threads = 1
    monkeypatch.setattr(plain_numbers, "parse", lambda cells: None)
    assert found == outcome(lake, uris, **options)


def test_plain_numbers_are_not_parsed_again_and_survive_smaller_batches(lake, monkeypatch):
    monkeypatch.setattr(cell_values, "read", None)
    monkeypatch.setattr(tables, "MAX_BATCH_ROWS", 1024)
    lines = [f"{row},{row / 4 if row % 9 else 'NA'},{row % 7}" for row in range(2500)]
    assert lake.read("\n".join(["a,b,y", *lines])) == {
        "a": list(range(2500)),
        "b": [row / 4 if row % 9 else None for row in range(2500)],
        "y": [row % 7 for row in range(2500)],
    }
