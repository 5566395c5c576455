#!/usr/bin/env bash
# Installs what is missing for one job: build, aarch64, video, serve, test, fuzz, lint or bench.
#
# System packages come from apt, on Debian and Ubuntu; elsewhere this names them and carries on. Python packages go
# into $VENV. Nothing is touched when all is there.
set -euo pipefail
cd "$(dirname "$0")/.."
BUILD=${BUILD:-build}
VENV=${VENV:-.venv}
LIBRARIES=(libjansson-dev libnanopb-dev libpcre2-dev libstb-dev libxxhash-dev libcmocka-dev)

system_packages() {
  if ! command -v apt-get >/dev/null; then
    [ -d "$BUILD" ] || echo "This system has no apt. Ingot needs its equivalents of: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f='${db:Status-Abbrev}' "$package" 2>/dev/null) == *[ih]i* ]] || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  echo "Installing ${missing[*]}"
  [ "$(id -u)" = 0 ] || as_root=(sudo)
  if ! { "${as_root[@]}" apt-get update -qq &&
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}"; }; then
    echo "That failed. As root, run: apt-get install ${missing[*]}" >&2
    exit 1
  fi
}

make_venv() {
  [ ! -x "$VENV/bin/pip" ] || return 0
  system_packages python3-venv
  python3 -m venv "$VENV"
}

# A copy of the list inside the environment records that it has been installed.
python_packages() {
  local list=scripts/requirements-$1.txt
  make_venv
  cmp -s "$list" "$VENV/${list##*/}" && return
  echo "Installing $list into $VENV"
  "$VENV/bin/pip" install --quiet --disable-pip-version-check -r "$list"
  cp "$list" "$VENV/"
}

has_gpu() { [ -e /dev/nvidiactl ] || [ -e /dev/dxg ]; }

has_nvrtc() {
  compgen -G "$BUILD/libnvrtc.so.*" >/dev/null || compgen -G "${CUDA_HOME:-/usr/local/cuda}/lib64/libnvrtc.so.*" >/dev/null ||
    [[ $(/sbin/ldconfig -p) == *libnvrtc.so.* ]]
}

# NVIDIA's wheel of NVRTC, for the driver's release of CUDA. It goes beside libingot, which looks there.
nvrtc() {
  has_nvrtc && return
  local wheel="nvidia-cuda-nvrtc>=13"
  case $(nvidia-smi 2>/dev/null || true) in
    *"CUDA Version: 11."*) wheel=nvidia-cuda-nvrtc-cu11 ;;
    *"CUDA Version: 12."*) wheel=nvidia-cuda-nvrtc-cu12 ;;
  esac
  echo "Installing $wheel into $BUILD"
  make_venv
  "$VENV/bin/pip" install --quiet --disable-pip-version-check --no-deps --upgrade --target "$BUILD/nvrtc" "$wheel"
  find "$BUILD/nvrtc" -name 'libnvrtc*.so.*' ! -name '*.alt.*' -exec mv -t "$BUILD" {} +
}

# The tests also compile with the releases before, which Jetsons and older drivers need.
older_nvrtc() {
  local release
  for release in 11 12; do
    [ ! -d "$BUILD/nvrtc$release/nvidia" ] || continue
    [ "$release" != 11 ] || [ "$(uname -m)" = x86_64 ] || continue # NVRTC 11 is tested on x86-64 alone
    echo "Installing nvidia-cuda-nvrtc-cu$release into $BUILD"
    make_venv
    "$VENV/bin/pip" install --quiet --disable-pip-version-check --no-deps --no-compile \
      --target "$BUILD/nvrtc$release" "nvidia-cuda-nvrtc-cu$release"
  done
}

# NVIDIA's wheel of PyTriton holds a whole Triton server, which needs none of the wheel's Python dependencies.
triton() {
  if [ -n "${TRITON:-}" ] || [ -x "$BUILD/triton/pytriton/tritonserver/bin/tritonserver" ]; then return; fi
  echo "Installing nvidia-pytriton into $BUILD"
  make_venv
  "$VENV/bin/pip" install --quiet --disable-pip-version-check --no-deps --no-compile --upgrade \
    --target "$BUILD/triton" nvidia-pytriton==0.7.0
}

gstreamer() {
  system_packages pkg-config libgstreamer1.0-dev libgstreamer-plugins-base1.0-dev libyaml-dev gstreamer1.0-tools \
    gstreamer1.0-plugins-base gstreamer1.0-plugins-good gstreamer1.0-plugins-ugly gstreamer1.0-libav gstreamer1.0-x
  # A build that was configured without GStreamer has to look again.
  if [ -f "$BUILD/build.ninja" ] && ! grep -q gstingot "$BUILD/build.ninja"; then cmake -B "$BUILD" >/dev/null; fi
}

# Unpacks the Arm packages of the libraries into $BUILD/sysroot. apt works on lists of its own here, so the system
# gains no second architecture.
arm_libraries() {
  [ ! -d "$BUILD/sysroot" ] || return 0
  echo "Unpacking the Arm builds of ${LIBRARIES[*]} into $BUILD/sysroot"
  local work packages
  work=$(mktemp -d)
  mkdir -p "$work/lists/partial" "$BUILD"
  touch "$work/status"
  local options=(-qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
    -o Dir::State::lists="$work/lists" -o Dir::State::status="$work/status" -o Dir::Cache="$work")
  # Ubuntu keeps its Arm packages on another server.
  if (. /etc/os-release && [ "$ID" = ubuntu ]); then
    (. /etc/os-release && echo "deb http://ports.ubuntu.com $VERSION_CODENAME main universe") >"$work/sources.list"
    options+=(-o Dir::Etc::sourcelist="$work/sources.list" -o Dir::Etc::sourceparts=-)
  fi
  apt-get "${options[@]}" update || true # a source without Arm packages is no obstacle
  # Each -dev package pins its shared library to its own version; the C library comes with the compiler.
  mapfile -t packages < <(apt-cache "${options[@]}" show --no-all-versions "${LIBRARIES[@]}" |
    grep '^Depends:' | grep -oP '[\w.+-]+(?= \(= )')
  (cd "$work" && apt-get "${options[@]}" download "${LIBRARIES[@]}" "${packages[@]}")
  find "$work" -maxdepth 1 -name '*.deb' -exec dpkg-deb --extract {} "$work/sysroot" \;
  mv "$work/sysroot" "$BUILD/"
  rm -r "$work"
}

case ${1:-build} in
  build)
    system_packages build-essential cmake ninja-build pkg-config python3-dev libdlpack-dev "${LIBRARIES[@]}"
    if has_gpu; then nvrtc; fi
    ;;
  aarch64)
    system_packages cmake ninja-build gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
    arm_libraries
    ;;
  video) gstreamer ;;
  fuzz)
    gstreamer
    system_packages clang libclang-rt-dev llvm
    python_packages test
    ;;
  serve) triton ;;
  test)
    gstreamer
    system_packages libgstrtspserver-1.0-0
    python_packages test
    triton
    nvrtc # without a GPU, the tests still compile the device code
    older_nvrtc
    ;;
  lint)
    system_packages clang-format clang-tidy git
    python_packages test
    python_packages lint
    ;;
  bench) python_packages bench ;;
  *)
    echo "usage: $0 build|aarch64|video|serve|test|fuzz|lint|bench" >&2
    exit 2
    ;;
esac
