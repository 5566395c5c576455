#!/usr/bin/env bash
# Makes $BUILD/bundle: an installation with the shared libraries that it needs, which runs from wherever it is copied
# to, on any Linux whose C library is at least as new as this one's.
set -euo pipefail
cd "$(dirname "$0")/.."
BUILD=${BUILD:-build}
bundle=$BUILD/bundle

rm -rf "$bundle"
cmake --install "$BUILD" --prefix "$bundle" >/dev/null
lib=$(dirname "$(find "$bundle" -name libingot.so)")

# The extension looks for libingot two folders up, here as in the build folder.
if [ -d "$BUILD/python" ]; then
  cp -r "$BUILD/python" "$lib/"
  find "$lib/python" -name __pycache__ -prune -exec rm -r {} +
fi

add_licence() {
  local package
  package=$(dpkg -S "*/$1" 2>/dev/null | sed -n '1s/:.*//p') || return 0
  install -D -m 644 "/usr/share/doc/$package/copyright" "$bundle/share/doc/ingot/licenses/$package" 2>/dev/null || true
}

ldd "$BUILD/ingot" | awk '$3 ~ /^\// {print $3}' | grep -Ev '/lib(c|m|mvec|dl|rt|pthread|gcc_s|ingot)\.so' |
  while read -r library; do
    cp -L "$library" "$lib/"
    add_licence "${library##*/}"
  done
add_licence libprotobuf-nanopb.a
find "$BUILD" -maxdepth 1 -name 'libnvrtc*.so.*' -exec cp -t "$lib" {} +

echo "$bundle: $(du -sh "$bundle" | cut -f1). Run bin/ingot; for Python, put ${lib#"$bundle"/}/python on PYTHONPATH."
