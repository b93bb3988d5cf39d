"""Building Delta and Iceberg tables, also with features that their libraries cannot write."""

import base64
import json
import secrets
import struct
import uuid
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake
from pyiceberg import manifest
from pyiceberg.avro.file import AvroOutputFile
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import StaticTable
from pyiceberg.typedef import Record
from pyroaring import BitMap64

Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
BASE85 = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~"


def z85(content):
    return base64.b85encode(content, pad=True).decode().translate(str.maketrans(BASE85, Z85))


def deletion_vector(positions):
    return struct.pack("<I", 1681511377) + BitMap64(positions).serialize()


def framed(vector):
    """Return a deletion vector as a file holds it: between its length and its checksum."""
    return struct.pack(">I", len(vector)) + vector + struct.pack(">I", zlib.crc32(vector))


class Delta:
    """A Delta table in the folder `path`. `write` uses deltalake, and `commit` writes the log."""

    def __init__(self, path):
        self.path = path
        self.uri = path.as_uri()
        self.log = path / "_delta_log"

    def write(self, columns, **options):
        write_deltalake(self.path, pa.table(columns), **{"mode": "append", **options})
        return self

    def open(self, version=None):
        return DeltaTable(self.path, version)

    def scan(self, version=None):
        """Return the rows as deltalake reads them, which is in no fixed order."""
        return pa.table(self.open(version).scan())

    def commit(self, *actions):
        self.log.mkdir(parents=True, exist_ok=True)
        versions = [int(path.name[:20]) for path in self.log.glob("0*")]
        path = self.log / f"{max(versions, default=-1) + 1:020}.json"
        path.write_text("\n".join(map(json.dumps, actions)))
        return self

    def add(self, name, columns, partition=None, **statistics):
        """Write a data file, and return the action that adds it."""
        path, table = self.path / name, pa.table(columns)
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, path, row_group_size=3)
        add = {
            "path": name,
            "partitionValues": partition or {},
            "size": path.stat().st_size,
            "modificationTime": 0,
            "dataChange": True,
            "stats": json.dumps({"numRecords": len(table), **statistics}),
        }
        return {"add": add}

    def delete_rows(self, action, positions, storage="u", folder=None):
        """Commit a deletion vector for the file that `action` added, and return the new action.

        `storage` is "i" for inline, "u" for a file in the table, or "p" for one in `folder`.
        """
        vector, name = deletion_vector(positions), uuid.uuid4()
        descriptor = {"sizeInBytes": len(vector), "cardinality": len(positions)}
        if storage == "i":
            descriptor["pathOrInlineDv"] = z85(vector)
        else:
            path = (folder if storage == "p" else self.path / "ab") / f"deletion_vector_{name}.bin"
            path.parent.mkdir(exist_ok=True)
            before = b"\x01" + framed(deletion_vector([0]))
            path.write_bytes(before + framed(vector))
            text = path.as_uri() if storage == "p" else f"ab{z85(name.bytes)}"
            descriptor |= {"pathOrInlineDv": text, "offset": len(before)}
        old = action["add"]
        remove = {key: old[key] for key in ("path", "dataChange", "deletionVector") if key in old}
        new = {"add": old | {"deletionVector": {"storageType": storage, **descriptor}}}
        self.commit({"remove": remove}, new)
        return new


def delta_protocol(*features):
    versions = {"minReaderVersion": 3, "minWriterVersion": 7}
    return {"protocol": {**versions, "readerFeatures": features, "writerFeatures": features}}


def delta_field(name, field_type, metadata=None):
    return {"name": name, "type": field_type, "nullable": True, "metadata": metadata or {}}


def delta_metadata(*fields, partition_by=(), configuration=None):
    metadata = {
        "id": str(uuid.UUID(int=1)),
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": fields}),
        "partitionColumns": partition_by,
        "configuration": configuration or {},
    }
    return {"metaData": metadata}


class Iceberg:
    """An Iceberg table at `location`, by default the folder `path`. `table` is pyiceberg's."""

    def __init__(self, path, schema, location=None, properties=None, **catalog_options):
        self.path = path
        self.uri = location or path.as_uri()
        catalog = SqlCatalog("test", uri="sqlite:///:memory:", **catalog_options)
        catalog.create_namespace("test")
        self.table = catalog.create_table("test.t", schema, self.uri, properties=properties or {})

    @classmethod
    def of(cls, path, columns, partition_by=None, **options):
        """Create a table with the rows in `columns`."""
        iceberg = cls(path, pa.table(columns).schema, **options)
        if partition_by:
            with iceberg.table.update_spec() as spec:
                for column, transform in partition_by.items():
                    spec.add_field(column, transform)
        return iceberg.append(columns)

    def append(self, columns):
        self.table.append(pa.table(columns))
        return self

    @property
    def version(self):
        return str(self.table.current_snapshot().snapshot_id)

    def data_paths(self):
        return [task.file.file_path for task in self.table.scan().plan_files()]

    def scan(self):
        """Return the rows of the newest metadata file, as pyiceberg reads them."""
        return StaticTable.from_metadata(str(self._newest_metadata())).scan().to_arrow()

    def edit_metadata(self, edit):
        """Write the next metadata file behind the catalog's back, after `edit` has changed it."""
        newest = self._newest_metadata()
        content = json.loads(newest.read_text())
        edit(content)
        name = f"{int(newest.name[:5]) + 1:05}-{uuid.uuid4()}.metadata.json"
        newest.with_name(name).write_text(json.dumps(content))

    def delete_positions(self, positions_by_path, folder=None, **fields):
        """Commit one position delete file."""
        pairs = [(path, each) for path, all_ in positions_by_path.items() for each in all_]
        path = (folder or self.path / "data") / f"{secrets.token_hex(4)}-deletes.parquet"
        pq.write_table(pa.table(list(zip(*pairs, strict=True)), ["file_path", "pos"]), path)
        self.commit_file(path, content=1, record_count=len(pairs), **fields)

    def delete_with_vector(self, data_path, positions):
        """Commit a deletion vector in a Puffin file."""
        blob, path = framed(deletion_vector(positions)), self.path / f"{uuid.uuid4()}.puffin"
        description = {
            "type": "deletion-vector-v1",
            "fields": [],
            "snapshot-id": -1,
            "sequence-number": -1,
            "offset": 4,
            "length": len(blob),
            "properties": {"referenced-data-file": data_path},
        }
        footer = json.dumps({"blobs": [description]}).encode()
        sizes = struct.pack("<II", len(footer), 0)
        path.write_bytes(b"PFA1" + blob + b"PFA1" + footer + sizes + b"PFA1")
        self.commit_file(
            path,
            content=1,
            file_format="PUFFIN",
            record_count=len(positions),
            referenced_data_file=data_path,
            content_offset=4,
            content_size_in_bytes=len(blob),
        )

    def commit_file(self, path, content=0, sequence_number=None, **fields):
        """Commit a snapshot that adds one file. `fields` are those of its manifest entry."""
        static = StaticTable.from_metadata(str(self._newest_metadata()))
        number, snapshot_id = static.metadata.last_sequence_number + 1, secrets.randbits(62)
        defaults = {"file_format": "PARQUET", "partition": Record(), "record_count": 1}
        file = manifest.DataFile.from_args(
            3,
            content=content,
            file_path=f"file://{path}",
            file_size_in_bytes=path.stat().st_size if path.exists() else 0,
            **defaults | fields,
        )
        file_type = manifest.data_file_with_partition(
            static.spec().partition_type(static.schema()), 3
        )
        entry = manifest.ManifestEntry(1, snapshot_id, sequence_number, None, file)
        written = self._avro(
            static, manifest.manifest_entry_schema_with_data_file(3, file_type), [entry]
        )
        counts = [1, 0, 0, file.record_count, 0, 0]
        listed = manifest.ManifestFile(
            *[str(written), written.stat().st_size, static.spec().spec_id, min(content, 1)],
            *[number, number, snapshot_id, *counts, None, None],
        )
        manifests = [listed, *static.current_snapshot().manifests(static.io)]
        snapshot = {
            "snapshot-id": snapshot_id,
            "sequence-number": number,
            "timestamp-ms": 0,
            "manifest-list": str(
                self._avro(static, manifest.MANIFEST_LIST_FILE_SCHEMAS[2], manifests)
            ),
            "schema-id": static.schema().schema_id,
        }

        def edit(metadata):
            metadata["snapshots"].append(snapshot)
            metadata["refs"]["main"]["snapshot-id"] = snapshot_id
            metadata.update({"current-snapshot-id": snapshot_id, "last-sequence-number": number})

        self.edit_metadata(edit)

    def _avro(self, static, schema, records):
        path = self.path / "metadata" / f"{uuid.uuid4()}.avro"
        with AvroOutputFile(static.io.new_output(str(path)), schema, "records") as writer:
            writer.write_block(records)
        return path

    def _newest_metadata(self):
        return max(Path(self.path, "metadata").glob("*.metadata.json"))
