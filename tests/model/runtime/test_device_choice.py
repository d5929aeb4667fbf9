"""`auto` takes a GPU that works, and says why when it finds a driver but takes the CPU."""

import subprocess
import sys

import pytest
import torch
from processes import clean_environment, cold_server

from amortix.spec.errors import InvalidInput
from amortix_model.runtime import gpus

BUILT_FOR = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]
LOCAL = "import amortix, sys; amortix.local(sys.argv[1]).model('gaussian').condition(y=[0.1]); print(list(sys.modules))"


@pytest.fixture
def machine(monkeypatch):
    def set_up(driver=(13, 0), cuda="13.0", capabilities=(), built_for=BUILT_FOR):
        gpus._tell_once.cache_clear()
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
        monkeypatch.setattr(gpus, "driver_version", lambda: driver)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: bool(cuda))
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(capabilities))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: built_for)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capabilities[index])
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: "Some GPU")

    return set_up


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        ({"cuda": None}, "built for the CPU alone"),
        ({"driver": (12, 4)}, "it runs CUDA 12.4, and torch is built for 13.0; install driver 580 or newer"),
        ({}, "no GPU is visible to this process; CUDA_VISIBLE_DEVICES is '7'"),
        ({"driver": (12, 4), "cuda": "12.6"}, "no GPU is visible"),
        ({"capabilities": [(7, 0)]}, "compute capability 7.0. is too old"),
        ({"capabilities": [(13, 0)]}, "compute capability 13.0. is too new"),
    ],
)
def test_the_cause_is_told_once_and_a_demand_for_cuda_is_refused_with_it(machine, caplog, facts, cause):
    machine(**facts)
    assert [gpus.choose_device(), gpus.choose_device()] == ["cpu", "cpu"]
    [told] = caplog.messages
    with pytest.raises(InvalidInput, match=cause):
        gpus.choose_device("cuda")
    assert told.endswith(gpus.find_gpus()[1])


@pytest.mark.parametrize(
    ("facts", "device"),
    [
        ({"driver": None}, "cpu"),
        ({"capabilities": [(8, 9)]}, "cuda:0"),
        ({"capabilities": [(6, 1), (7, 5)]}, "cuda:1"),
        ({"capabilities": [(13, 0)], "built_for": ["sm_90a", "compute_120"]}, "cuda:0"),
    ],
)
def test_nothing_is_said_when_nothing_is_amiss(machine, caplog, facts, device):
    machine(**facts)
    assert (gpus.choose_device(), caplog.messages) == (device, [])


def run_local(folder, **environment):
    command = [sys.executable, "-c", LOCAL, folder]
    return subprocess.run(command, env=clean_environment(**environment), capture_output=True, text=True, check=True)


@pytest.mark.skipif(gpus.driver_version() is not None, reason="there is an NVIDIA driver")
def test_without_a_driver_torch_is_not_imported(tmp_path):
    result = run_local(tmp_path)
    assert "'onnxruntime'" in result.stdout
    assert "'torch'" not in result.stdout
    assert "NVIDIA" not in result.stderr


@pytest.mark.skipif(sys.platform != "linux" or bool(torch.version.cuda), reason="needs Linux and a CPU build of torch")
def test_a_driver_that_is_only_on_the_library_path_is_found(needs, tmp_path):
    source = "int cuDriverGetVersion(int *version) { *version = 12040; return 0; }"
    command = [needs("gcc"), "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(command, input=source, text=True, check=True)
    assert run_local(tmp_path, LD_LIBRARY_PATH=str(tmp_path)).stderr.count("built for the CPU alone") == 1
    with cold_server(LD_LIBRARY_PATH=str(tmp_path)) as server:
        server.terminate()
        server.wait()
        assert server.log().count("built for the CPU alone") == 1
