"""The machine misbehaves: disks fill, processes die, caches rot. Each time there is an error or a recovery."""

import os
import resource
import shlex
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ingotrt
from command import ONE_RUN
from conftest import is_present, needs_the_machine
from graphs import Graph, assert_close, build, expected, random
from simulator import simulated_gpu

BUILD_FLAGS = ("--onnx=model.onnx", "--builderOptimizationLevel=1", "--noTF32", "--loadInputs=inputs")


@pytest.fixture
def wanted(ingot):
    """Saves a model, and gives its result."""
    g = Graph()
    g.output(g.Relu(g.Add(g.input(random(64, 64)), random(64, 64))))
    ingot.save(g)
    return list(expected(g, g.feeds).values())


def use_gpu(build_dir, monkeypatch, cache, *, hollow):
    if hollow or not is_present("gpu"):
        if not (build_dir / "tests" / "cuda_simulator").is_dir():
            pytest.skip("there is no simulator")
        for name, value in simulated_gpu(build_dir, hollow=hollow).items():
            monkeypatch.setenv(name, value)
    monkeypatch.setenv("INGOT_CACHE_DIR", str(cache))
    return cache


@pytest.fixture
def cache(build_dir, monkeypatch, tmp_path):
    """The cache folder of commands, which run on a GPU: the simulated one if there is no other."""
    return use_gpu(build_dir, monkeypatch, tmp_path / "cache", hollow=False)


@pytest.fixture
def hollow_cache(build_dir, monkeypatch, tmp_path):
    return use_gpu(build_dir, monkeypatch, tmp_path / "cache", hollow=True)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def run_with_file_limit(ingot, arguments, limit, on_signal):
    def set_limit():
        signal.signal(signal.SIGXFSZ, on_signal)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    command = [ingot.program, *arguments]
    return subprocess.run(
        command, cwd=ingot.folder, preexec_fn=set_limit, capture_output=True, timeout=120, check=False
    )


def run_with_own_mounts(ingot, script):
    """In the script, $0 is the command."""
    if subprocess.run(["unshare", "-rm", "mount", "-t", "tmpfs", "none", ingot.folder], check=False).returncode:
        pytest.skip("this system allows no mount namespaces")
    command = ["unshare", "-rm", "sh", "-ec", script, ingot.program]
    done = subprocess.run(command, cwd=ingot.folder, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


WRITERS = {
    "engine": ["--onnx=model.onnx", "--skipInference", "--saveEngine=out/file"],
    "timings": ["--onnx=model.onnx", "--skipInference", "--timingCacheFile=out/file"],
    "tensors": [*BUILD_FLAGS, *ONE_RUN, "--saveOutputs=out"],
    "json": [*BUILD_FLAGS, *ONE_RUN, "--exportOutput=out/file"],
    "model": ["sanitize", "model.onnx", "-o", "out/file.onnx"],
}


@pytest.mark.usefixtures("wanted", "hollow_cache")
@pytest.mark.parametrize("on_signal", [signal.SIG_IGN, signal.SIG_DFL], ids=["refused", "killed"])
@pytest.mark.parametrize("writer", WRITERS)
def test_a_write_that_stops_at_any_point_leaves_the_old_file(ingot, writer, on_signal):
    out = ingot.folder / "out"
    out.mkdir()
    for _ in range(2):  # the second time, like the rest, has the cache
        ingot(*WRITERS[writer])
    before = contents(out)
    size = max(map(len, before.values()))
    for limit in [*range(0, size, size // 7), size - 1]:
        done = run_with_file_limit(ingot, WRITERS[writer], limit, on_signal)
        assert done.returncode == -signal.SIGXFSZ or b"File too large" in done.stdout + done.stderr
        after = contents(out)
        # Only some file systems have files without names; on the others a killed process leaves its temporary one.
        assert {name: after[name] for name in before} == before
        assert after == before or (on_signal == signal.SIG_DFL and not has_unnamed_files(out))


def has_unnamed_files(folder):
    try:
        os.close(os.open(folder, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        return False
    return True


@pytest.mark.usefixtures("wanted", "hollow_cache")
def test_a_full_disk_fails_a_save_but_not_a_build(ingot):
    output = run_with_own_mounts(
        ingot,
        """
        mkdir disk; mount -t tmpfs -o size=64k,mode=700 none disk
        "$0" --onnx=model.onnx --skipInference --saveEngine=disk/engine; cp disk/engine before
        cat /dev/zero > disk/filler || true
        if "$0" --onnx=model.onnx --skipInference --saveEngine=disk/engine; then exit 1; fi
        INGOT_CACHE_DIR=$PWD/disk "$0" --onnx=model.onnx --skipInference
        cmp before disk/engine; test "$(ls -A disk | xargs)" = "engine filler"
        """,
    )
    assert "No space left on device" in output
    assert "free some space" in output


@pytest.mark.usefixtures("hollow_cache")
def test_a_read_only_system_with_no_home(ingot, wanted):
    ingot("--onnx=model.onnx", "--skipInference", "--saveEngine=engine")
    run = f'env -u HOME -u XDG_CACHE_HOME -u INGOT_CACHE_DIR "$0" {shlex.join(ONE_RUN)}'
    run_with_own_mounts(
        ingot,
        f"""
        mkdir out; mount --bind out out
        for place in $(findmnt -rno TARGET | grep -v -e '/out$' -e ^/proc -e ^/sys -e '^/dev$'); do
            mount -o remount,bind,ro "$place" || true
        done
        if touch file; then exit 1; fi
        {run} --onnx=model.onnx --device=gpu
        HOME=/ "$0" --onnx=model.onnx --device=gpu --skipInference
        {run} --loadEngine=engine --device=cpu --loadInputs=inputs --saveOutputs=out
        """,
    )
    assert_close([np.load(ingot.folder / "out/output_0.npy")], wanted)


@pytest.mark.usefixtures("wanted")
def test_a_build_killed_at_any_line_of_its_log(ingot, hollow_cache, monkeypatch):
    flags = ["--onnx=model.onnx", "--skipInference", "--verbose", "--saveEngine=engine", "--timingCacheFile=timings"]
    for count in range(1, len(ingot(*flags).splitlines())):
        monkeypatch.setenv("INGOT_CACHE_DIR", str(hollow_cache / str(count)))
        (ingot.folder / "timings").unlink()
        command = ["stdbuf", "-oL", ingot.program, *flags]
        with subprocess.Popen(command, cwd=ingot.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
            for _ in range(count):
                process.stdout.readline()
            process.kill()
        assert "rebuilt" not in ingot("--loadEngine=engine", "--skipInference")
        ingot(*flags)


DAMAGE = {
    "emptied": lambda data: b"",
    "cut": lambda data: data[:-1],
    "flipped": lambda data: data[:-1] + bytes([data[-1] ^ 1]),
    "zeroed": lambda data: bytes(len(data)),
}


def test_a_damaged_kernel_cache_is_repaired(ingot, wanted, cache):
    flags = ("--onnx=model.onnx", "--loadInputs=inputs", "--builderOptimizationLevel=0")
    assert_close(ingot.outputs(*flags), wanted)
    sound = contents(cache)
    assert sound
    for damage in DAMAGE.values():
        for name, data in sound.items():
            (cache / name).write_bytes(damage(data))
        assert_close(ingot.outputs(*flags), wanted)
        assert all(data != damage(sound[name]) for name, data in contents(cache).items())


def test_processes_share_a_cache_that_others_cannot_read(ingot, wanted, cache):
    def run(index):
        ingot.once(*BUILD_FLAGS, "--timingCacheFile=timings", "--saveEngine=engine", f"--saveOutputs=out{index}")
        return [np.load(ingot.folder / f"out{index}/output_0.npy")]

    with ThreadPoolExecutor(4) as pool:
        for got in pool.map(run, range(4)):
            assert_close(got, wanted)
    assert_close(run(4), wanted)
    assert_close(ingot.outputs("--loadEngine=engine", "--loadInputs=inputs"), wanted)
    assert all(path.suffix == ".ingot-blob" for path in cache.iterdir())
    assert all(path.stat().st_mode & 0o077 == 0 for path in (cache, *cache.iterdir()))


@needs_the_machine
@pytest.mark.devices("gpu")
def test_a_gpu_whose_memory_is_taken_fails_and_then_recovers(device):
    cupy = pytest.importorskip("cupy")
    g = Graph()
    g.output(g.MatMul(g.input(random(2, 4096), "x", ["n", 4096]), random(4096, 4096)))
    engine, large = build(g, device), {"x": np.zeros((8192, 4096), np.float32)}
    hoard = []
    for size in (1 << 33, 1 << 28, 1 << 22):
        with pytest.raises(cupy.cuda.runtime.CUDARuntimeError):
            hoard.extend(cupy.cuda.runtime.malloc(size) for _ in range(10000))
    try:
        for attempt in (lambda: engine.run(large), lambda: build(g, device, optimization_level=1)):
            with pytest.raises(ingotrt.Error, match="memory"):
                attempt()
    finally:
        for address in hoard:
            cupy.cuda.runtime.free(address)
    assert not next(iter(engine.run(large).values())).any()
    assert_close(build(g, device).run(g.feeds), expected(g, g.feeds), 1e-4)
