#!/bin/bash
# Makes a Windows Python under Wine for `pytest -m windows` and `-m npu`, in $OVGENAI_WINE (5 GB).
# Needs Debian 12, apt as root, and micromamba. The tests run this tree's source, so a change needs no new set-up.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
repo=$(realpath "$here/../../..")
root=${OVGENAI_WINE:-$HOME/.cache/ovgenai-wine}
export SSL_CERT_FILE=${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}
export UV_CACHE_DIR=$root/uvcache MAMBA_ROOT_PREFIX=$root/mamba WINEPREFIX=$root/prefix
python=$WINEPREFIX/drive_c/Python311
site=$python/Lib/site-packages
mkdir -p "$WINEPREFIX"
cd "$root"

if ! command -v wine >/dev/null || ! command -v x86_64-w64-mingw32-gcc >/dev/null; then
    apt-get -o DPkg::Lock::Timeout=400 update -qq
    apt-get -o DPkg::Lock::Timeout=400 install -y -qq --no-install-recommends wine wine64 gcc-mingw-w64-x86-64-win32
fi
[ -x tools/bin/uv ] || { python3 -m venv tools && tools/bin/pip -q install uv; }

if [ ! -f "$site/strict_rename.pth" ]; then
    "$here/win" wineboot </dev/null >/dev/null 2>&1
    "$here/win" winecfg -v win10 </dev/null >/dev/null 2>&1
    x86_64-w64-mingw32-gcc -shared -O2 -s -o "$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll" "$here/prng.c" -ladvapi32
    micromamba create -q -y --platform win-64 -p "$python" -c conda-forge python=3.11 pip ucrt vc14_runtime
    cp -r "$python"/lib/python3.11/site-packages/pip* "$site" # a package for any platform lands in Linux's layout
    rm -rf "$python/lib" "$python/bin"
    cp "$here/strict_rename.py" "$site"
    echo 'import strict_rename' > "$site/strict_rename.pth"
fi

rm -rf wheels
tools/bin/pip -q wheel --no-deps -w wheels docopt sox "$repo" # the first two are published without wheels
tools/bin/uv pip install -q --target "$site" --python-platform x86_64-pc-windows-msvc --python-version 3.11 \
    --only-binary :all: --find-links wheels "$(echo wheels/ovgenai-*.whl)[test]"
"$here/win" python -m ovgenai doctor </dev/null 2>&1 | cat
