"""A glob lists only the folders that it can match, on a local disk and in an object store."""

import secrets

import pytest

from boostyard.errors import BoostyardError
from boostyard_app.common.messages import Inputs
from boostyard_workers.data.sources import source_files
from boostyard_workers.data.sources.source_files import InputFiles
from boostyard_workers.data.sources.store import Store

FILES = ["a1/x/p.csv", "a1/y/p.csv", "a2/p.csv", "a2/x/deep/q.csv", "b1/x/p.csv", "top.csv"]


class Tree:
    """Files below `root`. `listed` names the folders that were listed, with `/**` for a tree."""

    def __init__(self, root, write, scratch):
        self.root, self.write, self.listed = root, write, []
        inputs = Inputs(data_roots=[root], uploads={})
        self._sources = InputFiles(Store(scratch.as_uri(), outage_seconds=30), inputs, scratch)
        list_folder = self._sources._list

        def recording(folder, selector):
            self.listed.append(folder.uri.removeprefix(root) + "/**" * selector.recursive)
            return list_folder(folder, selector)

        self._sources._list = recording
        for name in [*FILES, "a1/_temporary/p.csv"]:
            write(name)

    def find(self, pattern):
        files = self._sources.list_files([f"{self.root}/{pattern}"])
        return [file.uri.removeprefix(f"{self.root}/") for file in files]


GCS, AZURE = (pytest.param(name, marks=pytest.mark.slow) for name in ("gcs", "azurite"))
# On GCS the whole tree is always listed.
except_on_gcs = pytest.mark.parametrize("tree", ["local", "s3", AZURE], indirect=True)


@pytest.fixture(params=["local", "s3", GCS, AZURE])
def tree(request, lake, tmp_path, monkeypatch):
    if request.param == "local":
        return Tree(lake.root.as_uri(), lambda name: lake.write(name, "text"), tmp_path)
    store = request.getfixturevalue(request.param)
    for name, value in store.environment.items():
        monkeypatch.setenv(name, value)
    folder = f"{store.bucket}/{secrets.token_hex(4)}"
    return Tree(store.uri(folder), lambda name: store.write(f"{folder}/{name}", b"text"), tmp_path)


@except_on_gcs
def test_folders_that_cannot_match_are_not_listed(tree):
    assert tree.find("a*/x/*") == ["a1/x/p.csv", "a2/x/deep/q.csv"]
    assert {name.removesuffix("/**") for name in tree.listed} == {
        *["", "/a1", "/a1/x", "/a2", "/a2/x", "/a2/x/deep"]
    }
    assert "/**" not in tree.listed


@pytest.mark.parametrize("few_folders", [0, 32])
def test_a_glob_finds_the_same_files_however_they_are_listed(tree, monkeypatch, few_folders):
    monkeypatch.setattr(source_files, "FEW_FOLDERS", few_folders)
    assert tree.find("*") == FILES
    assert tree.find("a?") == FILES[:4]
    assert tree.find("*.csv") == ["top.csv"]
    assert tree.find("*/*/p.csv") == ["a1/x/p.csv", "a1/y/p.csv", "b1/x/p.csv"]
    assert tree.find("a*/**/p.csv") == FILES[:3]
    assert tree.find("**/x") == ["a1/x/p.csv", "a2/x/deep/q.csv", "b1/x/p.csv"]


@except_on_gcs
@pytest.mark.parametrize("marker", ["_delta_log/0.json", ".hoodie/x", "metadata/1.metadata.json"])
def test_a_glob_into_a_table_is_refused_although_it_does_not_match_the_metadata(tree, marker):
    tree.write(f"a1/{marker}")
    with pytest.raises(BoostyardError, match=r"a1 holds an? .* table"):
        tree.find("a*/x/p.csv")
    assert tree.find("b*/x/p.csv") == ["b1/x/p.csv"]


def test_a_glob_does_not_follow_a_link_out_of_the_data_roots(lake, tmp_path):
    (tmp_path / "outside").mkdir()
    (lake.root / "a").symlink_to(tmp_path / "outside")
    with pytest.raises(BoostyardError, match="outside the data roots"):
        lake.prepare(lake.uri("a*/p.csv"))
