#!/usr/bin/env bash
# Installs the package in a new virtual environment outside the checkout, and uses it from Python and as a command.
# It compiles everything afresh, so it is not part of the test suite.
#
#   [PYTHON=python3.12] tests/installed_wheel.sh [WHEEL | PIP ARGUMENT...]     default: the checkout's last commit
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT

"${PYTHON:-python3}" -m venv "$folder/venv"
"$folder/venv/bin/pip" install --quiet "${@:-git+file://$root}"
cd "$folder"
unset PYTHONPATH LD_LIBRARY_PATH
export PATH=$folder/venv/bin:$PATH

ingot --onnx="$root/examples/digits.onnx" --saveEngine=digits.engine --skipInference | tail -n 1
python -m ingotrt.alias python - "$root/examples/digits.onnx" <<'END'
import importlib.metadata, sys
import numpy, ingotrt, tensorrt

assert tensorrt is ingotrt and importlib.metadata.version("tensorrt") == ingotrt.__version__
image = numpy.ones((2, 1, 8, 8), numpy.float32)
built, loaded = (engine.run([image])["probabilities"] for engine in (ingotrt.build(sys.argv[1]), ingotrt.load("digits.engine")))
assert numpy.allclose(built, loaded, atol=1e-3) and numpy.allclose(built.sum(1), 1)
print("ingotrt", ingotrt.ingot_version, "works on Python", sys.version.split()[0])
END
ingot --loadEngine=digits.engine --warmUp=0 --duration=0 2>/dev/null | tail -n 1
test -x "$folder"/venv/lib/*/site-packages/ingotrt/lib/ingot-nvrtc
if ldd "$folder"/venv/lib/*/site-packages/ingotrt/{bin/ingot,_native*.so} | grep '=>' | grep -Ev "$folder|/lib(c|m|mvec|dl|rt|pthread|gcc_s)\.so"; then
  echo "The wheel needs those libraries from outside itself." >&2
  exit 1
fi
