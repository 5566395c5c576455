"""Runs one suite on every device.

A test that takes the `device` fixture runs on the reference evaluator, on each instruction set that this CPU has, and
on the GPU. `--device=cpu,gpu` chooses others. The fixture's value is a name for `graphs.build` and `graphs.check`.
"""

import functools
import os
import sys
from pathlib import Path

import pytest

BUILD = Path(os.environ.get("INGOT_BUILD", Path(__file__).resolve().parents[1] / "build"))
INSTRUCTION_SETS = ("portable", "avx2", "avx512")
# For the kernels of operands narrower than 32 bits. The Arm ones are emulated.
VARIANTS = ("avxvnni", "avx512bw", "amx", "neon", "neondot")

# A package that PYTHONPATH names comes first; the checkout's own build comes before an installed one.
if "python" not in os.environ.get("PYTHONPATH", ""):
    sys.path.insert(0, str(BUILD / "python"))
pytest.register_assert_rewrite("command", "graphs")

needs_the_machine = pytest.mark.skipif(
    "INGOT_ALONE" not in os.environ, reason="takes much of the machine's memory; set INGOT_ALONE to run it"
)


@functools.cache
def is_present(name):
    import emulated
    import ingotrt

    if name in emulated.PROCESSORS and emulated.PROGRAM.exists():
        return True

    try:
        return ingotrt.describe_device(name).can_run
    except ingotrt.Error:
        return False


def pytest_addoption(parser):
    parser.addoption(
        "--device", help="devices to test, separated by commas: reference, cpu, portable, avx2, avx512, gpu"
    )


def pytest_generate_tests(metafunc):
    if "device" not in metafunc.fixturenames:
        return
    chosen = metafunc.config.getoption("device")
    names = chosen.split(",") if chosen else ["reference", *filter(is_present, INSTRUCTION_SETS), "gpu"]
    if marker := metafunc.definition.get_closest_marker("devices"):
        # "cpu" stands for one run on the CPU; "each_cpu" keeps one for each instruction set;
        # "each_variant" adds VARIANTS.
        on_cpu = [name for name in names if name in (*INSTRUCTION_SETS, *VARIANTS, "cpu")]
        kept = {*marker.args, *(on_cpu if "each_cpu" in marker.args else on_cpu[-1:] if "cpu" in marker.args else ())}
        names = [name for name in names if name in kept]
        if "each_variant" in marker.args and not chosen:
            names += filter(is_present, VARIANTS)
        elif metafunc.definition.get_closest_marker("on_arm") and not chosen:
            names += filter(is_present, ["neon"])
    metafunc.parametrize("device", names, indirect=True)


@pytest.fixture
def device(request):
    name = request.param
    if is_present(name):
        return name
    if name == "gpu" and request.node.get_closest_marker("compile_gpu"):
        return "sm_90"
    pytest.skip(f"this machine has no device '{name}'")


@pytest.fixture(scope="session")
def build_dir():
    return BUILD


@pytest.fixture(autouse=True)
def _same_random_numbers():
    if "graphs" in sys.modules:
        sys.modules["graphs"].reseed()


@pytest.fixture
def ingot(tmp_path):
    from command import Command

    return Command(BUILD / "ingot", tmp_path)


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    from command import install

    return install(BUILD, tmp_path_factory.mktemp("prefix"))


@pytest.fixture
def arm_ingot(tmp_path):
    import emulated

    if not emulated.PROGRAM.exists():
        pytest.skip("`make aarch64` builds the Arm bundle")
    return emulated.arm_command(tmp_path)


@pytest.fixture
def logger(device, monkeypatch):
    """A logger for the TensorRT API, whose builders and runtimes are pointed at the device."""
    from trt_helpers import Recorder

    monkeypatch.setenv("INGOT_DEVICE", device)
    return Recorder()
