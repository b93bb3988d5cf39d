"""Honest splits of ten public tables draw no warning of a leak or of drift."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("number", range(10))
def test_an_honest_split_is_silent_and_a_planted_leak_is_found(files, number):
    if not (folder := os.environ.get("QUALITY_DATA_DIR")):
        pytest.skip("Set QUALITY_DATA_DIR to the folder of public tables (CONTRIBUTING.md)")
    entry = json.loads((Path(folder) / "index.json").read_text())[number]
    frame, label = pd.read_csv(Path(folder) / f"{entry['name']}.csv.gz"), entry["label"]
    random = np.random.default_rng(0)

    for is_test in (np.arange(len(frame)) % 4 == 3, random.random(len(frame)) < 0.25):
        training = files.training(frame[~is_test], label)
        assert training.leaks() == []
        for rows in (frame[is_test], frame[is_test].sample(50, random_state=0)):
            psi, warnings = files.drift(training, rows.to_csv(index=False))
            assert (len(psi), warnings) == (frame.shape[1] - 1, {})

    ranks = frame[label].rank(method="dense")
    leaky = frame.assign(leak=ranks + random.normal(0, 0.1, len(frame)))
    assert files.training(leaky, label).leaks() == ["leak"]
