"""Compiles the adaptive stage's Numba kernels to WebAssembly: `python -m splatpack.viewer.wasm`.

`entry` has the functions that JavaScript calls. `sources` follows them into the codec and cuts out the
encoder's branches. `build` takes what is left through Numba, LLVM and wasm-ld, and `module` wraps the result.
"""
