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
from mlwatch.probes.frameworks.tensorflow.memory import cuda_ordinals

gpus = [PhysicalDevice(f"/physical_device:GPU:{n}", "GPU") for n in range(3)]
context()._physical_devices = tf.config.list_physical_devices("CPU") + gpus
tf.config.set_visible_devices([gpus[2], gpus[1]], "GPU")
tf.config.set_logical_device_configuration(gpus[1], [tf.config.LogicalDeviceConfiguration(64)] * 2)
print(cuda_ordinals(context()))
"""


@pytest.mark.framework
def test_tensorflows_numbers_follow_the_devices_that_the_job_hid_and_split():
    command = [sys.executable, "-c", HIDING_AND_SPLITTING]
    assert subprocess.check_output(command, text=True).strip() == "[2, 1, 1]"
