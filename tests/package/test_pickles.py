"""The safe reader of torch's pickles, against torch."""

import argparse
import os
import pickle
import zipfile
from collections import OrderedDict

import numpy as np
import pytest
import torch
import torch.utils.serialization

import ovgenai
from ovgenai.export.checkpoints.checkpoint import Checkpoint
from ovgenai.package.pickles import LazyTensor, load_pickle
from ovgenai.package.tensors import TensorFiles
from tests.support.layouts import write_tensors


@pytest.fixture
def saved(tmp_path):
    def save(content, name="pytorch_model.bin", **options):
        torch.save(content, tmp_path / name, **options)
        return tmp_path / name

    return save


def rezip(path, changes, compression=zipfile.ZIP_STORED):
    """`changes` has new bytes, or None, by a record's name."""
    with zipfile.ZipFile(path) as archive:
        records = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()} | changes
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in records.items():
            if content is not None:
                archive.writestr(f"archive/{name}", content)
    return path


def refusal(path):
    with pytest.raises(ovgenai.ModelError) as caught:
        files = TensorFiles([path])
        for name in files:
            files.read(name)
    assert str(path) in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_tensors_and_their_views(saved, dtype):
    whole = torch.randn(6, 5, 4, generator=torch.Generator().manual_seed(0)).to(dtype)
    tensors = {"whole": whole, "turned": whole.permute(2, 0, 1), "part": whole[1::2, 2:, 3], "scalar": whole[5, 4, 3]}
    tensors |= {"spread": whole[2, 1].expand(3, 4), "empty": whole[6:], "none": torch.zeros(0, 3, dtype=dtype)}
    files = TensorFiles([saved(tensors | {"whole": torch.nn.Parameter(whole)}, "modèle 写真.bin")])
    assert list(files) == list(tensors)
    for name, tensor in tensors.items():
        assert files.shape(name) == tensor.shape
        np.testing.assert_array_equal(files.read(name), tensor.float().numpy(), strict=True)
        if tensor.ndim:
            np.testing.assert_array_equal(files.read(name, slice(1, 3)), tensor[1:3].float().numpy(), strict=True)


@pytest.mark.parametrize("protocol", [2, 4])
def test_state_dicts_beside_plain_values(saved, protocol):
    state = torch.nn.BatchNorm1d(3).state_dict()
    config = {"rate": 0.1, "sizes": (1, [2, None]), "name": "é", "on": True, "set": {1}, "bytes": b"\xff", 3: 2**70}
    content = {"heads": [state], "config": OrderedDict(config), "size": torch.Size([2, 3])}
    loaded = load_pickle(saved(content, "head.pt", pickle_protocol=protocol))
    assert (loaded["config"], loaded["size"]) == (config, (2, 3))
    assert type(loaded["config"]) is type(loaded["heads"][0]) is dict
    for name, tensor in state.items():
        lazy = loaded["heads"][0][name]
        assert isinstance(lazy, LazyTensor)
        np.testing.assert_array_equal(lazy.read(), tensor.numpy(), strict=True)


def test_other_objects_are_refused_by_name_and_not_made(saved, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.makedirs, (str(tmp_path / "made"),)

    assert "'os.makedirs'" in refusal(saved({"a": MakesAFolder()}))
    assert not (tmp_path / "made").exists()
    assert "'argparse.Namespace'" in refusal(saved({"args": argparse.Namespace()}))
    assert "'torch.nn.modules.linear.Linear'" in refusal(saved(torch.nn.Linear(1, 1)))
    assert "'torch.ComplexFloatStorage'" in refusal(saved({"a": torch.zeros(1, dtype=torch.complex64)}))


def test_what_is_not_a_state_dict_of_floats(saved):
    assert "holds a list" in refusal(saved([torch.zeros(1)]))
    assert "'epoch' is not a named tensor" in refusal(saved({"epoch": 3}))
    assert "already quantised (I8)" in refusal(saved({"a": torch.zeros(1, dtype=torch.int8)}))
    assert "before 1.6" in refusal(saved({"a": torch.zeros(1)}, _use_new_zipfile_serialization=False))
    assert "compressed" in refusal(rezip(saved({"a": torch.zeros(1)}), {}, zipfile.ZIP_DEFLATED))


def _loop():
    (items := []).append(items)
    return pickle.dumps(items)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"data.pkl": None}, "no 'data.pkl'"),
        ({"data/0": None}, "no 'data/0'"),
        ({"data/0": bytes(15)}, "past the end"),
        ({"byteorder": b"big"}, "big-endian"),
        ({"data.pkl": b"\x80\x02}"}, "damaged"),
        ({"data.pkl": b"\x80\x02}r\xff\xff\x00\x00."}, "index out of range"),
        ({"data.pkl": b"\x80\x02ctorch\nSize\n}b."}, "alters"),
        ({"data.pkl": b"\x80\x02ctorch\nSize\n."}, "outside any tensor"),
        ({"data.pkl": _loop()}, "recursion"),
    ],
)
def test_bad_records(saved, changes, cause):
    assert cause in refusal(rezip(saved({"a": torch.ones(4)}), changes))


def test_cut_changed_and_missing_files(saved):
    path = saved({"a": torch.ones(4)})
    content, ones = path.read_bytes(), np.ones(4, "<f4").tobytes()
    path.write_bytes(content.replace(ones, bytes(16)))
    assert "wrong checksum" in refusal(path)
    for length in (0, 40, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:length])
        assert "damaged" in refusal(path)
    path.unlink()
    assert "missing" in refusal(path)


def test_a_file_without_checksums(saved):
    with torch.utils.serialization.config.patch("save.compute_crc32", False):
        assert load_pickle(saved(torch.ones(2))).read().tolist() == [1, 1]


def test_a_checkpoint_prefers_safetensors(saved, tmp_path):
    saved({"a": torch.zeros(1)})
    assert Checkpoint(tmp_path).read("a") == 0
    write_tensors(tmp_path, {"a": torch.ones(1)})
    assert Checkpoint(tmp_path).read("a") == 1
