import os
import subprocess
import sys

import pytest

from mlwatch.system.gpu_backend import Device
from mlwatch.system.gpu_identity import CudaDevice, identify

PID = 42


def boards(listed_on=(0, 1, 2), present=(0, 1, 2)):
    uuids = ("GPU-aa11", "GPU-aa22", "GPU-bb33")
    return [
        Device(uuids[n], None, uuids[n], n, {PID: 1} if n in listed_on else {}) for n in present
    ]


@pytest.mark.parametrize(
    ("ordinal", "visible", "pci_order", "devices", "expected"),
    [
        (1, "GPU-bb33,GPU-aa11", False, boards(), "GPU-aa11"),
        (0, "GPU-b", False, boards(), "GPU-bb33"),
        (0, "2, 0", True, boards(), "GPU-bb33"),
        (1, None, True, boards(), "GPU-aa22"),
        (0, "2", False, boards(listed_on=[1]), "GPU-aa22"),
        (0, None, False, boards(listed_on=[], present=[0]), "GPU-aa11"),
        # CUDA's own order is not NVML's.
        (0, "2,0", False, boards(), None),
        (0, "GPU-aa", False, boards(), None),
        # Where a board is closed to the job, CUDA counts the rest from 0.
        (1, None, True, boards(present=[1, 2]), None),
        (0, None, False, [], None),
    ],
)
def test_a_device_with_no_uuid_is_matched_only_where_that_is_sure(
    ordinal, visible, pci_order, devices, expected
):
    found = identify(CudaDevice("GPU:0", ordinal, visible, pci_order), devices, PID)
    assert (found and found.uuid) == expected


HIDING_AND_SPLITTING = """
import tensorflow as tf
from tensorflow.python.eager.context import PhysicalDevice, context
from mlwatch.probes.frameworks.tensorflow.memory import cuda_ordinals, memory_limit

gpus = [PhysicalDevice(f"/physical_device:GPU:{n}", "GPU") for n in range(3)]
context()._physical_devices = tf.config.list_physical_devices("CPU") + gpus
tf.config.set_visible_devices([gpus[2], gpus[1]], "GPU")
tf.config.set_logical_device_configuration(gpus[1], [tf.config.LogicalDeviceConfiguration(64)] * 2)
print(cuda_ordinals(context()))
context()._physical_devices = None
context()._initialize_physical_devices()
tf.config.set_visible_devices([], "GPU")
context()._virtual_device_map.clear()
context().ensure_initialized()
print(memory_limit(context(), "CPU:0"), memory_limit(context(), "GPU:0"))
"""


@pytest.mark.framework
def test_tensorflows_numbers_follow_the_devices_that_the_job_hid_and_split():
    command = [sys.executable, "-c", HIDING_AND_SPLITTING]
    ordinals, limits = subprocess.check_output(command, text=True).splitlines()
    assert (ordinals, limits) == ("[2, 1, 1]", f"{2**28} None")  # what it gives every CPU


LIBCUDA = """
#include <string.h>
int started;
int cuInit(unsigned flags) { started = 1; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal + 1; return started ? 0 : 3; }
int cuDeviceGetUuid_v2(char *uuid, int device) { memset(uuid, 0x99 + 0x11 * device, 16); return 0; }
"""
ASKING_LIBCUDA = """
import ctypes
from mlwatch.probes.core.libcuda import uuid_of

print(uuid_of(1), "libcuda" in open("/proc/self/maps").read())
cuda = ctypes.CDLL("libcuda.so.1")
print(uuid_of(1))
cuda.cuInit(0)
print(uuid_of(1))
"""


def test_the_jobs_own_libcuda_tells_devices_apart_that_all_list_it(tmp_path):
    compiling = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(compiling, input=LIBCUDA, text=True, check=True)
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    said = subprocess.check_output(
        [sys.executable, "-c", ASKING_LIBCUDA], env=environment, text=True
    )
    *before_the_job_starts_it, uuid = said.split()
    assert before_the_job_starts_it == ["None", "False", "None"]
    assert uuid == "GPU-bbbbbbbb-bbbb-bbbb-bbbb-bbbbbbbbbbbb"
    devices = [*boards(), Device(uuid, None, uuid, 3, {PID: 1})]
    assert identify(CudaDevice("GPU:1", 1, uuid=uuid), devices, PID) is devices[-1]


def test_an_amd_gpu_is_never_taken_for_the_one_nvidia_board():
    assert identify(CudaDevice("cuda:0", 0, is_amd=True), boards(present=[0]), PID) is None
