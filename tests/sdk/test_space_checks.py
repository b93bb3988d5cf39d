"""Checking a sweep's space costs the same however many files and columns the sweep names."""

from boostyard import TrainSpec, TuneSpec


def test_a_long_list_of_files_is_not_validated_again_for_each_choice(monkeypatch):
    original, file_counts = TrainSpec.model_validate, []

    def counting(raw):
        trial = original(raw)
        file_counts.append(len(trial.data.uris()["train"]))
        return trial

    monkeypatch.setattr(TrainSpec, "model_validate", counting)
    data = {"train": [f"s3://lake/{part}" for part in range(100)], "label": "y"}
    spec = TuneSpec(train={"data": data}, space={"max_depth": {"choice": [2, 3, 4]}}, folds=2)
    assert file_counts == [100, 1, 1, 1]
    assert spec.trial({"max_depth": 2}).data.train == data["train"]
