"""Backing up the database and the object storage, and restoring them as a new cluster."""

import subprocess
from contextlib import suppress
from pathlib import Path

import pyarrow.fs
import pytest

from tests.support.clusters import Production
from tests.support.faults import assert_matches_reference, frozen
from tests.support.jobs import wait_for_round
from tests.support.servers import find_program
from tests.support.tables import booster_of, mixed, spec_for

pytestmark = pytest.mark.slow


def test_a_backup_taken_mid_run_restores_to_a_new_database_and_prefix(
    tmp_path, postgres, redis, s3
):
    tools = Path(find_program("initdb", "apt-get install postgresql")).resolve().parent
    dump, objects = tmp_path / "boostyard.dump", tmp_path / "objects"
    with Production(tmp_path / "old", postgres, redis, s3, workers=1) as old:
        uri = old.client.upload(mixed()).uri
        spec = spec_for(uri, rounds=400, params={"max_depth": 3}, checkpoint={"every_rounds": 20})
        reference = old.train(spec)
        job = wait_for_round(old, old.client.submit(spec), 50)
        with frozen(job.attempts[0].ranks[1].pid):
            dumping = [tools / "pg_dump", "--format", "custom", "--file", dump, old.database_url]
            subprocess.run(dumping, check=True)
            for key in old.stored_keys():
                copy = objects / Path(key).relative_to(old.storage[1])
                copy.parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileNotFoundError):  # An old checkpoint has just been pruned.
                    pyarrow.fs.copy_files(key, str(copy), source_filesystem=s3.filesystem)
    s3.filesystem.delete_dir(old.storage[1])

    new = Production(tmp_path / "new", postgres, redis, s3, workers=1)
    subprocess.run([tools / "pg_restore", "--dbname", new.database_url, dump], check=True)
    for copy in filter(Path.is_file, objects.rglob("*")):
        s3.write(f"{new.storage[1]}/{copy.relative_to(objects)}", copy.read_bytes())
    with new:
        assert booster_of(new, reference).num_boosted_rounds() == 400
        job = assert_matches_reference(new, job, reference, ["worker_lost", "succeeded"])
        assert job.attempts[1].start_round >= 20
