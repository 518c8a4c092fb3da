#!/usr/bin/env bash
# Makes FOLDER/python, which runs Debian's aarch64 Python, with torch and pytest, under qemu-user.
# Everything is unpacked into FOLDER, and nothing is installed. QEMU_CPU chooses the processor.
#
#     scripts/arm_python.sh FOLDER
set -euo pipefail
mkdir -p "$1"/apt/{lists,archives}/partial "$1/root"
folder=$(realpath "$1")

touch "$folder/apt/status"
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1
  -o "Dir::State=$folder/apt" -o "Dir::State::status=$folder/apt/status" -o "Dir::Cache=$folder/apt")
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends python3 libpython3-dev libgomp1 libstdc++6
for package in "$folder"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$folder/root"; done

# PyPI has this release of torch as a CPU build, which is small.
version=$(readlink "$folder/root/usr/bin/python3")
uv pip install --quiet --system-certs --target "$folder/packages" --only-binary :all: \
  --python-version "${version#python}" --python-platform aarch64-manylinux_2_28 \
  torch==2.9.1 hypothesis msgspec pytest pytest-xdist sentence-transformers

# With -0, sys.executable is this script, so a test can start another Python.
cat > "$folder/python" <<SCRIPT
#!/bin/sh
export PYTHONHOME="$folder/root/usr" PYTHONPATH="$folder/packages"
exec qemu-aarch64 -L "$folder/root" -0 "$folder/python" "$folder/root/usr/bin/python3" "\$@"
SCRIPT
chmod +x "$folder/python"
