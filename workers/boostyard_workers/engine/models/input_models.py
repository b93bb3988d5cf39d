"""Reading a job's input model, which Boostyard or stock XGBoost may have written."""

import os
import signal
import warnings
from dataclasses import replace

import numpy as np
import xgboost

from boostyard import params as xgboost_params
from boostyard.scoring import loading
from boostyard.scoring.loading import InputModel as InputModel

TEST_LOAD_SECONDS = 100
"""How long the test load in `read_untrusted` may take before the model counts as damaged."""


def read_untrusted(content: bytes, name: str) -> InputModel:
    """Read a model file that a user supplied. `name` identifies the file in error messages.

    A damaged file can crash or hang XGBoost, so a forked process first loads the model and predicts
    with it. That process ignores exceptions, because loading the model again here reports them.
    """
    # Python warns about forking while other threads run, but the child does not use those threads.
    with warnings.catch_warnings(action="ignore"):
        child_pid = os.fork()
    if child_pid == 0:
        try:
            signal.alarm(TEST_LOAD_SECONDS)
            booster = read(content, name).booster
            booster.predict(xgboost.DMatrix(np.zeros((1, booster.num_features())), nthread=1))
        finally:
            os._exit(0)
    if os.waitpid(child_pid, 0)[1]:
        raise loading.unloadable_error(content, name)
    return read(content, name)


def read(content: bytes, name: str, *, ignore_estimator: bool = False) -> InputModel:
    """Read a model in this process. `name` identifies the model in error messages.

    Use `read_untrusted` for a user's file that has not been checked yet. With
    `ignore_estimator`, a scikit-learn estimator's file is read as if a `Booster` had saved it.
    """
    model = loading.read(content, name, ignore_estimator=ignore_estimator)
    # A booster's config also has internal settings, which a job must not pass back to XGBoost.
    params = {key: value for key, value in model.params.items() if key in xgboost_params.TYPES}
    return replace(model, params=params)
