"""What the real libraries write, whole and torn."""

import json
import os
import zipfile

import pytest

from hybridrun.agent.folder.formats import Proof, inspect, judge_folder, searchable
from hybridrun.sync.scan import scan


def weights():
    import torch

    return {"weight": torch.ones(64, 64)}


@pytest.mark.parametrize("library", ["torch", "safetensors"])
def test_a_file_is_whole_only_at_its_full_length(library, tmp_path):
    import safetensors.torch
    import torch

    path = tmp_path / "named-like-neither"
    {"torch": torch.save, "safetensors": safetensors.torch.save_file}[library](weights(), path)
    assert inspect(path)[:2] == (Proof.WHOLE, True)
    for size in range(path.stat().st_size - 1, 9, -997):
        os.truncate(path, size)
        assert inspect(path).proof is Proof.TORN


@pytest.mark.parametrize("name", ["model.pt", "model.safetensors", "last.ckpt"])
def test_a_name_alone_proves_nothing(name, tmp_path):
    (tmp_path / name).write_text("step 100, in plain words")
    assert inspect(tmp_path / name)[:2] == (Proof.NONE, False)


def test_a_zip_of_other_things_is_no_checkpoint_but_torchs_older_format_is(tmp_path):
    import numpy
    import torch

    numpy.savez(tmp_path / "data.npz", numpy.ones(4))
    torch.save(weights(), tmp_path / "old", _use_new_zipfile_serialization=False)
    assert [inspect(tmp_path / name).is_checkpoint for name in ("data.npz", "old")] == [False, True]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_distributed_shards_need_metadata_that_is_no_older(tmp_path):
    import torch.distributed.checkpoint as dcp

    def proof():
        folder = tmp_path / "step-1"
        return judge_folder(folder, {entry.path: entry for entry in scan(folder)}).proof

    dcp.save(weights(), checkpoint_id=tmp_path / "step-1")
    assert proof() is Proof.WHOLE
    os.utime(tmp_path / "step-1/.metadata", (1, 1))
    assert proof() is Proof.ELSEWHERE
    (tmp_path / "step-1/.metadata").unlink()
    assert proof() is Proof.ELSEWHERE


def test_a_trainers_state_of_any_length_is_whole_only_with_its_last_brace(tmp_path):
    def proof(text):
        (tmp_path / "trainer_state.json").write_text(text)
        return judge_folder(tmp_path, {entry.path: entry for entry in scan(tmp_path)}).proof

    state = json.dumps({"global_step": 1, "log_history": [{"a": "a" * 10_000}] * 900}, indent=2)
    assert proof(state + "\n") is Proof.WHOLE
    assert proof(state.removesuffix("\n  ]\n}")) is Proof.NONE


def test_a_checkpoints_pickle_is_searched_as_far_as_is_asked(tmp_path):
    with zipfile.ZipFile(tmp_path / "model", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model/data.pkl", bytes(9 << 20) + b"base.pt")
    assert searchable(tmp_path / "model", 10 << 20).endswith(b"base.pt")
    assert searchable(tmp_path / "model", 10) == bytes(10)
