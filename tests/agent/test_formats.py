"""What the real libraries write, whole and torn."""

import os

import pytest

from hybridrun.agent.formats import Proof, judge
from hybridrun.sync.scan import scan


@pytest.fixture
def proof(tmp_path):
    return lambda: judge(tmp_path, list(scan(tmp_path))).proof


def weights():
    import torch

    return {"weight": torch.ones(64, 64)}


@pytest.mark.parametrize("library", ["torch", "safetensors"])
def test_a_file_is_whole_only_at_its_full_length(library, tmp_path, proof):
    import safetensors.torch
    import torch

    path = tmp_path / "named-like-neither"
    {"torch": torch.save, "safetensors": safetensors.torch.save_file}[library](weights(), path)
    assert proof() is Proof.WHOLE
    for size in range(path.stat().st_size - 1, 9, -997):
        os.truncate(path, size)
        assert proof() is Proof.TORN


@pytest.mark.parametrize("name", ["model.pt", "model.safetensors", "last.ckpt"])
def test_a_name_alone_proves_nothing(name, tmp_path, proof):
    (tmp_path / name).write_text("step 100, in plain words")
    assert proof() is Proof.NONE


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_distributed_shards_need_metadata_that_is_no_older(tmp_path, proof):
    import torch.distributed.checkpoint as dcp

    dcp.save(weights(), checkpoint_id=tmp_path / "step-1")
    assert proof() is Proof.WHOLE
    os.utime(tmp_path / "step-1/.metadata", (1, 1))
    assert proof() is Proof.ELSEWHERE
    (tmp_path / "step-1/.metadata").unlink()
    assert proof() is Proof.ELSEWHERE
