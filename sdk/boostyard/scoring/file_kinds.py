"""Naming what a file is when XGBoost cannot load it as a model, and how to get a model from it.

A file is recognised by its first bytes alone. Nothing in it is unpickled or extracted.
"""

import re
import zlib
from contextlib import suppress

HEAD_BYTES = 1 << 16
"""How much of a file's start is searched for a signature."""
SAVE_ADVICE = "Save it with booster.save_model('model.ubj'), or as JSON."
DAMAGED = f"is damaged, or not an XGBoost model. {SAVE_ADVICE}"

_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
"""The `wbits` with which zlib accepts either header."""
_UNPACK_ADVICE = "Unpack it, and give the model file inside."
_OTHER_LIBRARY = "and only XGBoost's own models can be read. Give the file that XGBoost saved."

_OLD_BINARY = (
    "is in XGBoost's old binary format, which XGBoost 3.1 and later cannot read. Save it again "
    "with XGBoost 3.0 or earlier: xgboost.Booster(model_file=PATH).save_model('model.json')."
)
_PICKLE = (
    "is a pickle (or joblib file), which could run code. If you trust it, load it with the XGBoost "
    "that wrote it, and call the model's save_model('model.json')."
)
_R_DATA = (
    "is an R data file (.rds or .RData). Load it in R, and call xgb.save(model, 'model.json')."
)
_TAR = f"is a tar archive. {_UNPACK_ADVICE}"
_DUMP = f"dump of a model's trees, which XGBoost cannot load back. {SAVE_ADVICE}"

_SIGNATURES = {
    rb"\s*\Z": f"is empty. {SAVE_ADVICE}",
    # Before XGBoost 1.0 the binary format had no header. It starts with 136 bytes of parameters,
    # and then the names of the objective and the booster, each after its length.
    rb"binf|bs64\t|.{137}\0{7}[\w:]+.\0{7}(gbtree|gblinear|dart)": _OLD_BINARY,
    rb".{257}ustar": _TAR,
    rb"\x80[\x02-\x05]|c(copy_?reg|xgboost|sklearn)[\w.]*\n|\([dl]p\d+\n": _PICKLE,
    rb"(RD[XA][23]\n)?(X\n\0\0\0[\x02\x03]|A\n[23]\n)": _R_DATA,
    rb"PK\x03\x04": f"is a zip archive. {_UNPACK_ADVICE}",
    rb"BZh[1-9]": f"is compressed with bzip2. {_UNPACK_ADVICE}",
    rb"\xfd7zXZ\0": f"is compressed with xz. {_UNPACK_ADVICE}",
    rb"\x28\xb5\x2f\xfd": f"is compressed with zstd. {_UNPACK_ADVICE}",
    rb"\x04\x22\x4d\x18": f"is compressed with LZ4. {_UNPACK_ADVICE}",
    rb"version https://git-lfs": (
        "is a Git LFS pointer, and not the file that it stands for. Fetch that with git lfs pull."
    ),
    rb'[\[\s"]*\{\s*\\?"(nodeid|bias)\\?"': f"is a JSON {_DUMP}",
    rb"booster\[0\]:|0:(\[|leaf=)|bias:\r?\n": f"is a text {_DUMP}",
    rb'\{(\s*"|L\0{7}\x06)Config|CONFIG-offset:': (
        f"is a snapshot of a booster's memory, as pickle and xgb.serialize take. {SAVE_ADVICE}"
    ),
    rb'\{\s*"learner".*"learner_train_param"': (
        f"holds the settings that save_config writes, and no trees. {SAVE_ADVICE}"
    ),
    rb'tree\r?\nversion=|\{\s*"name":\s*"tree"': f"is a LightGBM model, {_OTHER_LIBRARY}",
    rb'CBM1|\{.*"(features_info|oblivious_trees)"': f"is a CatBoost model, {_OTHER_LIBRARY}",
    rb"\x08[\x01-\x20]\x12.*(?i:onnx|TreeEnsemble)": f"is an ONNX model, {_OTHER_LIBRARY}",
    rb"\s*<.*PMML": f"is a PMML model, {_OTHER_LIBRARY}",
    rb"PAR1|ARROW1": "is a Parquet or Arrow table, and not an XGBoost model. Give it as data.",
}
"""For each pattern that a file may start with, the words that follow its name in the error."""


def describe(content: bytes) -> str:
    """Return what a file that is no loadable model is, with advice, to follow the file's name."""
    head = content[:HEAD_BYTES]
    if description := _by_signature(head):
        return description
    with suppress(zlib.error):
        inner = _by_signature(zlib.decompressobj(_GZIP_OR_ZLIB).decompress(head, HEAD_BYTES))
        if inner == _TAR:
            return f"is a tar.gz archive, as SageMaker writes. {_UNPACK_ADVICE}"
        # joblib and R compress their own files, and read them back without help.
        if inner in (_PICKLE, _R_DATA):
            return inner
    if head.startswith(b"\x1f\x8b"):
        return f"is compressed with gzip. {_UNPACK_ADVICE}"
    is_model_start = re.match(rb'\{(\s*"|L\0{7}\x07)learner', head)
    if is_model_start and b"version" not in content[-100:]:
        return "is damaged: it starts as an XGBoost model, but is cut short. Copy or save it again."
    return DAMAGED


def _by_signature(head: bytes) -> str | None:
    matching = (text for pattern, text in _SIGNATURES.items() if re.match(pattern, head, re.DOTALL))
    return next(matching, None)
