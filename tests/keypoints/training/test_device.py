"""Choosing a device, on a machine that only claims to have a GPU."""

import logging

import pytest
import torch

from digitus import InputError
from digitus.keypoints.training import hardware
from digitus.keypoints.training.hardware import choose_device


@pytest.fixture
def tried(monkeypatch, caplog):
    """The devices that were tried, of two GPUs that work."""
    devices = []
    caplog.set_level(logging.INFO, "digitus")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "T4")
    monkeypatch.setattr(hardware, "try_out", lambda device: devices.append(str(device)))
    return devices


def test_a_gpu_that_works_is_taken_and_named(tried, caplog):
    assert [str(choose_device(name)) for name in ("auto", "cuda:1", "cpu")] == ["cuda", "cuda:1", "cpu"]
    assert tried == ["cuda:0", "cuda:1"] and caplog.messages == ["Device: cuda:0 (T4)."]


def test_a_gpu_without_kernels_is_passed_over_unless_it_was_asked_for(tried, monkeypatch, caplog):
    def fail(device):
        raise RuntimeError("CUDA error: no kernel image is available\nCompile with TORCH_USE_CUDA_DSA")

    monkeypatch.setattr(hardware, "try_out", fail)
    assert choose_device("auto").type == "cpu"
    assert caplog.messages[0].endswith("no kernel image is available.") and caplog.messages[1] == "Device: cpu."
    with pytest.raises(InputError, match=r"no kernel image.*--device cpu"):
        choose_device("cuda")


def test_each_process_of_torchrun_needs_a_gpu_of_its_own(tried, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert choose_device("auto").type == "cuda" and tried == ["cuda:1"]
    with pytest.raises(InputError, match="2 processes for 1 GPU, "):
        choose_device("cuda:0")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    with pytest.raises(InputError, match="--nproc-per-node 2"):
        choose_device("auto")
    assert choose_device("cpu").type == "cpu"
