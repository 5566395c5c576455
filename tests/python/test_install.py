"""Uses Ingot as it is shipped: installed in a prefix that has since been moved, and as a bundle for each processor."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import ingotrt
from command import Command, install
from graphs import Graph, assert_close, expected, random

ROOT = Path(__file__).resolve().parents[2]
DIGITS = ROOT / "examples" / "digits.onnx"
DEFINED_BY_USERS = {"ingot_plugin_entry"}
C_LIBRARY = re.compile(r"lib(c|m|mvec|dl|rt|pthread|gcc_s)\.so.*|ld-linux.*")


def run(*command, cwd=None, **variables):
    done = subprocess.run(command, cwd=cwd, env={**os.environ, **variables}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def dynamic_entries(file, tag):
    return re.findall(rf"\({tag}\).*\[(.*)\]", run("readelf", "--dynamic", file))


def library_folder(prefix):
    return next(prefix.rglob("libingot.so")).parent


@pytest.fixture
def project(tmp_path):
    shutil.copy(ROOT / "examples" / "classify.c", tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def classification(build_dir):
    return run(build_dir / "examples" / "classify", DIGITS, INGOT_DEVICE="cpu")


def test_the_library_is_versioned(prefix):
    library = library_folder(prefix) / "libingot.so"
    major = ingotrt.ingot_version.split(".")[0]
    assert library.resolve().name == f"libingot.so.{ingotrt.ingot_version}"
    assert dynamic_entries(library, "SONAME") == [f"libingot.so.{major}"]


def test_the_library_exports_what_the_headers_declare_and_no_more(prefix):
    symbols = run("nm", "--dynamic", "--defined-only", "--format=just-symbols", library_folder(prefix) / "libingot.so")
    code = run("cc", "-E", "-P", *(prefix / "include/ingot").glob("*.h"))
    declarations = [text for text in code.split(";") if not re.search(r"\b(typedef|static)\b", text)]
    declared = set(re.findall(r"\b(ingot_\w+)\((?!\*)", ";".join(declarations)))
    assert set(symbols.split()) == declared - DEFINED_BY_USERS


def test_each_header_compiles_alone_as_c_and_as_cpp(prefix):
    headers = sorted((prefix / "include/ingot").glob("*.h"))
    strict = ("-fsyntax-only", "-Wall", "-Wextra", "-Wpedantic", "-Werror")
    run("cc", "-xc", "-std=c11", *strict, *headers)
    run("c++", "-xc++", "-std=c++11", *strict, *headers)


def test_a_program_builds_with_pkg_config(prefix, project, classification):
    lib = library_folder(prefix)
    flags = run("pkg-config", "--cflags", "--libs", "ingot", PKG_CONFIG_PATH=str(lib / "pkgconfig"))
    assert str(ROOT) not in flags
    run("cc", "classify.c", *shlex.split(flags), cwd=project)
    assert run(project / "a.out", DIGITS, LD_LIBRARY_PATH=str(lib), INGOT_DEVICE="cpu") == classification


def test_a_program_builds_with_cmake(prefix, project, classification):
    (project / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\n"
        "project(app C)\n"
        f"find_package(ingot {ingotrt.ingot_version} REQUIRED)\n"
        "add_executable(app classify.c)\n"
        "target_link_libraries(app PRIVATE ingot::ingot)\n"
    )
    run("cmake", "-G", "Ninja", "-B", "out", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=project)
    run("cmake", "--build", "out", cwd=project)
    assert run(project / "out" / "app", DIGITS, INGOT_DEVICE="cpu") == classification


def test_the_installed_command_finds_the_installed_library(prefix):
    assert str(prefix) in next(line for line in run("ldd", prefix / "bin/ingot").splitlines() if "libingot" in line)


def test_no_library_is_looked_for_in_the_current_folder(build_dir, prefix):
    programs = [*build_dir.glob("lib*.so"), *build_dir.glob("ingot-[an]*"), build_dir / "ingot", prefix / "bin/ingot"]
    for program in programs:
        (path,) = dynamic_entries(program, "RUNPATH")
        assert all(folder.startswith(("$ORIGIN", "/")) for folder in path.split(":")), program


def small_network():
    g = Graph()
    features = g.Relu(g.Conv(g.input(random(2, 3, 20, 20)), random(24, 3, 3, 3), random(24)))
    features = g.MaxPool(g.Conv(features, random(24, 1, 3, 3), group=24), kernel_shape=[2, 2], strides=[2, 2])
    return g.output(g.Softmax(g.MatMul(g.Flatten(features), random(24 * 64, 10, scale=0.01))))


def check_bundle(bundle, command):
    libraries = {path.name: path for path in library_folder(bundle).glob("*.so.*")}
    for file in (bundle / "bin/ingot", *libraries.values()):
        assert {name for name in dynamic_entries(file, "NEEDED") if not C_LIBRARY.fullmatch(name)} <= {*libraries}
    g = small_network()
    command.save(g)
    outputs = command.outputs("--onnx=model.onnx", "--device=cpu", "--loadInputs=inputs", "--saveEngine=model.engine")
    assert_close(outputs, list(expected(g, g.feeds).values()))
    return outputs


def test_the_bundle_holds_all_that_it_loads(build_dir, tmp_path):
    bundle = install(build_dir, tmp_path, "bundle")
    check_bundle(bundle, Command(bundle / "bin/ingot", tmp_path))


def test_the_arm_bundle_runs_and_its_engines_load_here(arm_ingot, ingot):
    on_arm = check_bundle(arm_ingot.program.parents[1], arm_ingot)
    here = ingot.outputs("--loadEngine=model.engine", "--device=cpu", "--loadInputs=inputs")
    np.testing.assert_allclose(here, on_arm, rtol=1e-4, atol=1e-7)
