#!/usr/bin/env bash
# Makes $BUILD/bundle: an installation with the shared libraries that it needs, which runs from wherever it is copied
# to, on any Linux whose C library is at least as new as this one's.
set -euo pipefail
cd "$(dirname "$0")/.."
BUILD=${BUILD:-build}
bundle=$BUILD/bundle

rm -rf "$bundle"
cmake --install "$BUILD" --prefix "$bundle" >/dev/null
cmake --install "$BUILD" --prefix "$bundle" --component bundle >/dev/null
lib=$(dirname "$(find "$bundle" -name libingot.so)")

find "$BUILD" -maxdepth 1 -name 'libnvrtc*.so.*' -exec cp -t "$lib" {} +

echo "$bundle: $(du -sh "$bundle" | cut -f1). Run bin/ingot."

# The extension looks for libingot two folders up, here as in the build folder.
if [ -d "$BUILD/python" ]; then
  cp -r "$BUILD/python" "$lib/"
  find "$lib/python" -name __pycache__ -prune -exec rm -r {} +
  echo "For Python, put ${lib#"$bundle"/}/python on PYTHONPATH."
fi
