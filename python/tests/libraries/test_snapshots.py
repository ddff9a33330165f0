"""Snapshots are plain safetensors files, as docs/tables.md describes them."""

import zlib

import hashaccel as ha
import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal


def test_safetensors_reads_a_snapshot(tmp_path):
    index, voxels = ha.Index(("int32", 3)), np.arange(12, dtype=np.int32).reshape(4, 3)
    index.insert(voxels)
    index.erase(voxels[1:2])
    index.save(tmp_path / "index")
    tensors = safetensors.numpy.load_file(tmp_path / "index")
    assert_array_equal(tensors["keys"], voxels[[0, 2, 3]], strict=True)
    assert_array_equal(tensors["ids"], np.array([0, 2, 3]), strict=True)


def test_safetensors_writes_a_snapshot(tmp_path):
    keys, values = np.array([9, 0], np.uint64), np.array([[1, 2], [3, 4]], np.float32)
    metadata = {"format": "hashaccel", "version": "1", "kind": "map", "capacity": "5"}
    metadata |= {"fixed": "false", "crc32": "00000000"}
    unsigned, path = (
        safetensors.numpy.save({"keys": keys, "values": values}, metadata),
        tmp_path / "m",
    )
    path.write_bytes(unsigned)
    with pytest.raises(ha.DamagedSnapshot, match="checksum"):
        ha.load(path)

    field = b'"crc32":"%08x"'
    path.write_bytes(unsigned.replace(field % 0, field % zlib.crc32(unsigned)))
    table = ha.load(path)
    assert isinstance(table, ha.Map) and table.capacity == 5
    assert_array_equal(table.find(keys)[0], values, strict=True)
