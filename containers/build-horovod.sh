#!/bin/sh
# Build a Horovod wheel for the PyTorch, or the TensorFlow, that PYTHON has installed.
#
#     build-horovod.sh PYTHON WHEEL_DIR [tensorflow]
#
# Horovod 0.28.1 is its last release, and does not compile against PyTorch 2.1 or later, or
# with GCC 14. The patches that mend this live here alone: the images and the tests both use
# this script. Set HOROVOD_GPU_OPERATIONS=NCCL to build for GPUs.
set -eu

python=$1
mkdir -p "$2"
wheels=$(cd "$2" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# The build tools go beside the source, so that their old versions stay out of PYTHON.
"$python" -m pip install --quiet --target "$work/tools" \
    'setuptools<80' wheel 'cmake<4' packaging cffi
export PYTHONPATH="$work/tools" PATH="$work/tools/cmake/data/bin:$PATH"

"$python" -m pip download --quiet --no-deps --no-build-isolation --no-binary horovod \
    --dest "$work" horovod==0.28.1
tar -xzf "$work/horovod-0.28.1.tar.gz" -C "$work"
if [ "${3:-}" = tensorflow ]; then
    export HOROVOD_WITH_TENSORFLOW=1 HOROVOD_WITHOUT_PYTORCH=1
    standard=17
else
    export HOROVOD_WITH_PYTORCH=1 HOROVOD_WITHOUT_TENSORFLOW=1
    standard=$("$python" -c 'import torch; print(20 if torch.__version__ >= "2.14" else 17)')
fi

source=$work/horovod-0.28.1
patch() { sed -i.orig "$1" "$source/$2"; }
patch "s/CMAKE_CXX_STANDARD 14/CMAKE_CXX_STANDARD $standard/" CMakeLists.txt
patch "s/CMAKE_CXX_STANDARD 14/CMAKE_CXX_STANDARD $standard/" horovod/torch/CMakeLists.txt
patch 's/const size_type count_;/size_type count_;/' \
    third_party/flatbuffers/include/flatbuffers/stl_emulation.h
patch "s/'RelWithDebInfo'/'Release'/" setup.py

CXXFLAGS='-include stdexcept -include cstdint' MAKEFLAGS="-j$(getconf _NPROCESSORS_ONLN)" \
    HOROVOD_WITH_GLOO=1 HOROVOD_WITHOUT_MPI=1 HOROVOD_WITHOUT_MXNET=1 \
    "$python" -m pip wheel --quiet --no-build-isolation --no-deps --wheel-dir "$wheels" "$source"
