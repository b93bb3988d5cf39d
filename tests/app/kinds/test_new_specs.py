"""Settings that cannot use a GPU are refused in a new job, and still parse in a stored one."""

import pytest

from boostyard.specs import ANY_SPEC
from boostyard_app.common.errors import Invalid
from boostyard_app.kinds import new_specs

DATA = {"train": "file:///d/x", "label": "y"}
LINEAR = {"booster": "gblinear"}


def train(gpus=1, **params):
    return {"data": DATA, "params": params, "resources": {"gpus_per_rank": gpus}}


def sweep(train, **choices):
    space = {name: {"choice": values} for name, values in choices.items()}
    return {"kind": "tune", "train": train, "space": space, "folds": 2}


REFUSED = [
    (train(tree_method="exact"), "params.tree_method"),
    ({"data": DATA, "params": {"device": "cuda", **LINEAR}}, "params.booster"),
    (sweep(train(tree_method="exact"), eta=[0.1]), "train.params.tree_method"),
    (sweep(train(), tree_method=["hist", "exact"]), "space.tree_method"),
    (
        sweep({"data": DATA, "params": {"device": "gpu"}}, booster=["dart", "gblinear"]),
        "space.booster",
    ),
    (sweep(train(**LINEAR), updater=["coord_descent", "shotgun"]), "train.params.booster"),
]


@pytest.mark.parametrize(("raw", "field"), REFUSED)
def test_a_setting_that_cannot_use_a_gpu_is_refused_only_in_a_new_job(raw, field):
    spec = ANY_SPEC.validate_python(raw)
    with pytest.raises(Invalid, match="ask for no GPU") as refused:
        new_specs.check(spec)
    assert (refused.value.code, refused.value.errors[0].field) == ("invalid_spec", field)
    stored = spec.model_dump(mode="json")
    assert ANY_SPEC.validate_python(stored).model_dump(mode="json") == stored


@pytest.mark.parametrize(
    "raw",
    [
        train(gpus=0, tree_method="exact"),
        train(**LINEAR, updater="coord_descent"),
        sweep(train(), tree_method=["hist", "approx"], booster=["gbtree", "dart"]),
        sweep(train(gpus=0), booster=["gbtree", "gblinear"]),
    ],
)
def test_other_settings_are_accepted(raw):
    assert ANY_SPEC.validate_python(raw).submission_problems() == {}
