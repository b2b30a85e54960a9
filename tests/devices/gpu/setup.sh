#!/bin/bash
# Makes the emulated GPU for `pytest -m gpu`, in $OVGENAI_GPU (0.8 GB). Needs gcc, and apt as root.
# Intel's CPU OpenCL runtime is proprietary. It is installed for tests, and never shipped.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
root=${OVGENAI_GPU:-$HOME/.cache/ovgenai-gpu}
mkdir -p "$root"/{vendors,kernels,failed}
cd "$root"
# --target would drop the libraries, and the second package is an undeclared requirement of the first.
python3 -m pip install -q --no-compile --ignore-installed --prefix rt intel-opencl-rt==2026.2.1 intel-cmplr-lib-rt==2026.2.1
echo "$root/rt/lib/libintelocl.so" > vendors/cpu.icd
apt-get -o DPkg::Lock::Timeout=400 update -qq
apt-get -o DPkg::Lock::Timeout=400 install -y -qq ocl-icd-libopencl1 opencl-c-headers >/dev/null
gcc -w -O1 -shared -fPIC "$here/as_gpu.c" -o as_gpu.so
