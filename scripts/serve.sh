#!/usr/bin/env bash
# Runs Triton with Ingot's backend on loopback: HTTP on PORT, gRPC on PORT + 1 and metrics on PORT + 2.
#
#   scripts/serve.sh MODEL [PORT [Triton's flags]]
#
# MODEL is an ONNX file or an engine, which is served under the file's stem, or else a whole model repository.
# $TRITON names the server's executable; the default is the one that `scripts/setup.sh serve` installs.
set -euo pipefail
build=$(cd "$(dirname "$0")/.." && realpath "${BUILD:-build}")
model=${1:-}
port=${2:-8000}

refuse() {
  echo "error: $1" >&2
  exit 2
}

[ -n "$model" ] || refuse "name a model: make serve MODEL=file.onnx"
[ -e "$model" ] || refuse "there is no file or folder '$model'"
[[ $port =~ ^[1-9][0-9]{0,4}$ ]] && [ "$port" -le 65533 ] || refuse "PORT is '$port', but must be from 1 to 65533"

repository=$model
if [ ! -d "$model" ]; then
  file=${model##*/}
  stem=${file%.*}
  [[ -n $stem && $stem != .* ]] || refuse "Triton takes no model name that starts with a dot; rename '$file'"
  [[ ${file,,} == *.onnx ]] && link=model.onnx || link=model.plan
  repository=$build/serve/$port
  rm -rf "$repository"
  mkdir -p "$repository/$stem/1"
  ln -s "$(realpath -- "$model")" "$repository/$stem/1/$link"
  echo 'backend: "ingot"' >"$repository/$stem/config.pbtxt"
  echo "Serving http://127.0.0.1:$port/v2/models/$stem from $repository"
fi

exec "${TRITON:-$build/triton/pytriton/tritonserver/bin/tritonserver}" --model-repository="$repository" \
  --backend-directory="$build/triton-backends" --exit-on-error=false \
  --http-address=127.0.0.1 --http-port="$port" --grpc-address=127.0.0.1 --grpc-port=$((port + 1)) \
  --metrics-address=127.0.0.1 --metrics-port=$((port + 2)) "${@:3}"
