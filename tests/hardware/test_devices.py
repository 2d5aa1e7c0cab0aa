"""The table of GPUs, and its look-up."""

import numpy as np
import pytest

import kernelviz as kv
from kernelviz.hardware.devices import DEVICES, find_device
from kernelviz.sweeps.estimates import is_same_gpu

# The driver's name, our name, the capability, and the listed GB/s where the name is enough to tell.
DRIVERS_NAMES = [
    ("Tesla P100-PCIE-16GB", "P100 PCIe", 60, 732),
    ("Tesla P100-PCIE-12GB", "P100 PCIe 12GB", 60, 549),
    ("Tesla V100-SXM2-16GB", "V100", 70, 900),
    ("Tesla V100-SXM3-32GB", "V100 SXM3 32GB", 70, None),
    ("Tesla V100S-PCIE-32GB", "V100S", 70, 1134),
    ("Tesla T4", "T4", 75, 320),
    ("NVIDIA A10", "A10", 86, 600),
    ("NVIDIA A10G", "A10G", 86, 600),
    ("NVIDIA A10-24Q", "A10 24Q", 86, None),
    ("NVIDIA A40", "A40", 86, 696),
    ("NVIDIA A100-SXM4-40GB", "A100", 80, 1555),
    ("NVIDIA A100-PCIE-40GB", "A100", 80, 1555),
    ("NVIDIA A100-SXM4-80GB", "A100 80GB", 80, 2039),
    ("NVIDIA A100 80GB PCIe", "A100 80GB PCIe", 80, 1935),
    ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", "A100 SXM4 40GB MIG", 80, None),
    ("NVIDIA L40", "L40", 89, 864),
    ("NVIDIA L40S", "L40S", 89, 864),
    ("NVIDIA H100 80GB HBM3", "H100", 90, 3350),
    ("NVIDIA H100 PCIe", "H100 PCIe", 90, 2039),
    ("NVIDIA H100 NVL", "H100 NVL", 90, 3938),
    ("NVIDIA GH200 480GB", "GH200 480GB", 90, None),
    ("NVIDIA GH200 144G HBM3e", "GH200 144G HBM3E", 90, None),
    ("NVIDIA GeForce GTX 1060 6GB", "GTX 1060 6GB", 61, 192),
    ("GeForce GTX 1080 Ti", "GTX 1080 Ti", 61, 484),
    ("NVIDIA GeForce GTX 1650 with Max-Q Design", "GTX 1650 Max-Q", 75, None),
    ("NVIDIA GeForce GTX 1660 SUPER", "GTX 1660 SUPER", 75, 336),
    ("NVIDIA GeForce RTX 2050", "RTX 2050", 86, None),
    ("NVIDIA GeForce RTX 3050 6GB Laptop GPU", "RTX 3050 Laptop 6GB", 86, None),
    ("NVIDIA GeForce RTX 3060", "RTX 3060", 86, None),
    ("NVIDIA GeForce RTX 3090 Ti", "RTX 3090 Ti", 86, 1008),
    ("NVIDIA GeForce RTX 4070 Ti SUPER", "RTX 4070 Ti SUPER", 89, 672),
    ("NVIDIA GeForce RTX 4090 Laptop GPU", "RTX 4090 Laptop", 89, None),
    ("NVIDIA GeForce RTX 4090 D", "RTX 4090 D", 89, 1008),
    ("NVIDIA GeForce RTX 5070 Ti", "RTX 5070 Ti", 120, 896),
    ("NVIDIA RTX A6000", "RTX A6000", 86, 768),
    ("Quadro RTX 6000", "Quadro RTX 6000", 75, None),
    ("NVIDIA RTX 6000 Ada Generation", "RTX 6000 Ada", 89, 960),
    ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "RTX PRO 6000 Server", 120, 1597),
    ("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", "RTX PRO 6000 Max-Q Workstation", 120, None),
    ("Orin (nvgpu)", "Orin", 87, None),
    ("NVIDIA GB10", "GB10", 121, None),
]


@pytest.mark.parametrize(("given", "name", "capability", "gb_per_s"), DRIVERS_NAMES)
def test_the_drivers_names(given, name, capability, gb_per_s):
    device = find_device(given)
    assert (device.name, device.capability, device.peaks and device.peaks.gb_per_s) == (name, capability, gb_per_s)
    listed = f"GPU 0: {given} (UUID: GPU-5e1f)" if given.startswith("NVIDIA") else given
    for other in (name, given.upper(), given.replace(" ", "").lower(), f"\ufeff {given}\r\n", given.encode(), listed):
        assert find_device(other) == device


def test_every_name_in_the_table_finds_its_own_row():
    for name, device in DEVICES.items():
        assert find_device(name.lower().replace(" ", "")) is device
        assert device.multiprocessors <= DEVICES[device.arch].multiprocessors


@pytest.mark.parametrize(
    ("given", "name"),
    [("a6000", "RTX A6000"), ("4090", "RTX 4090"), (3060, "RTX 3060"), ("1080ti", "GTX 1080 Ti"), ("h100_sxm", "H100")],
)
def test_short_names(given, name):
    assert find_device(given).name == name


@pytest.mark.parametrize(
    "given",
    [
        *("sm_86", "sm86", "SM 86", "sm-86", "compute_86", "8.6", " 8.6\r\n", "86", "8,6", "(8, 6)", "8.6+PTX"),
        *("cc 8.6", "compute capability 8.6", "sm_8.6", 8.6, 86, 86.0, (8, 6), [8, 6], np.array([8, 6])),
        *(np.float32(8.6), np.int64(86), (np.int32(8), np.int32(6))),
    ],
    ids=repr,
)
def test_every_spelling_of_a_capability(given):
    assert find_device(given).name == "sm_86"
    assert kv.occupancy(given, 32).blocks_per_sm == 16
    kv.check_launch(1, 32, device=given, shared_bytes=100_000)


def test_suffixes_and_whole_numbers():
    given = ["sm_90a", "9.0a", 9, 9.0, "sm_100f", 10, 100, "12.1", (12, 0)]
    assert [find_device(one).capability for one in given] == [90, 90, 90, 90, 100, 100, 100, 121, 120]


@pytest.mark.parametrize("given", ["NVIDIA T400", "A1000", "RTX 6000", "RTX 3060 fast", "Radeon", "", True, 8.5, 8.65])
def test_an_unknown_device_says_how_to_find_its_capability(given):
    with pytest.raises(kv.ArgumentError, match="nvidia-smi --query-gpu=compute_cap"):
        kv.occupancy(given, 32)


def test_a_variant_has_its_own_multiprocessors():
    names = ["H100", "NVIDIA H100 PCIe", "RTX 4090", "RTX 4090 Laptop GPU"]
    assert [find_device(name).multiprocessors for name in names] == [132, 114, 128, 76]


def test_a_family_covers_its_forms_but_not_its_relatives():
    assert all(is_same_gpu("NVIDIA A100 80GB PCIe", wanted) for wanted in ("A100", "a100 pcie 80gb", "8.0"))
    assert not is_same_gpu("NVIDIA A100-SXM4-40GB", "A100 80GB")
    assert not is_same_gpu("NVIDIA GeForce RTX 3090 Ti", "RTX 3090")


def test_a_name_that_fits_several_cards_has_no_roof():
    with pytest.raises(kv.ArgumentError, match="'RTX 3060 8GB' or 'RTX 3060 12GB'"):
        kv.plot_roofline(kv.examples.vector_add(100), device="NVIDIA GeForce RTX 3060")


def test_a_saved_file_keeps_a_variant_that_the_table_lacks(tmp_path):
    kv.examples.vector_add(100).build("GeForce RTX 2070 with Max-Q Design").save(tmp_path / "add.cu")
    assert kv.load(tmp_path / "add.cu").call.program.device.name == "RTX 2070 Max-Q"


@pytest.mark.nvrtc
@pytest.mark.parametrize("shared_bytes", [60_000, 90_000, 200_000])
def test_the_device_that_advice_offers_has_room_and_compiles(shared_bytes):
    with pytest.raises(kv.LaunchError) as refusal:
        kv.check_launch(1, 32, shared_bytes=shared_bytes)
    offered = str(refusal.value).partition("device='")[2].partition("'")[0]
    kv.check_launch(1, 32, offered, shared_bytes)
    assert kv.examples.vector_add(100).build(offered).resources().registers
