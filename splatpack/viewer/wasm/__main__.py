"""Rebuild the browser's decoder. Needs `wasm-ld`, of LLVM's lld, on the PATH or named by $WASM_LD."""

import os
import shutil
import sys

# Numba reads these as it is imported. It also compiles for this machine, which is of no use, so it is told to
# spend no time on that.
os.environ |= {"NUMBA_OPT": "0", "NUMBA_BOUNDSCHECK": "0", "NUMBA_DISABLE_JIT": "0"}

from splatpack.viewer.wasm import build, module

linker = shutil.which(os.environ.get("WASM_LD", "wasm-ld"))
if linker is None:
    sys.exit("wasm-ld was not found. Install lld, from Debian, Homebrew or conda-forge, or set WASM_LD.")
code = build.webassembly(linker)
module.PATH.write_text(module.text(code), encoding="utf-8", newline="\n")
print(f"{module.PATH}: {len(code):,} bytes of WebAssembly")
