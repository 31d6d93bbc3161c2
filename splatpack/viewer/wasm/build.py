"""From Python syntax trees to a WebAssembly module, by way of the LLVM IR that Numba writes."""

from __future__ import annotations

import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

import llvmlite.binding as llvm
import numba
from numba.core.codegen import CPUCodeLibrary

from splatpack.viewer.wasm.entry import EXPORTS
from splatpack.viewer.wasm.sources import is_function, source_of

_TRIPLE = "wasm32-unknown-unknown"
# Every browser has had these since Safari 16.4. Relaxed SIMD would round differently on different CPUs.
_FEATURES = "+simd128,+bulk-memory,+nontrapping-fptoint,+sign-ext"
_STACK_BYTES = 1 << 18


def webassembly(linker: str) -> bytes:
    """A module that imports nothing, and exports `EXPORTS`, `memory`, and `__heap_base`, where it is free."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(_TRIPLE).create_target_machine("mvp", _FEATURES, opt=3)
    program = _link(_portable_ir(), str(machine.target_data))
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(program, passes)
    with tempfile.TemporaryDirectory() as folder:
        unlinked, linked = Path(folder, "decoder.o"), Path(folder, "decoder.wasm")
        unlinked.write_bytes(machine.emit_object(program))
        exports = [f"--export={name}" for name in ("__heap_base", *(export.__name__ for export in EXPORTS))]
        stack = ["--stack-first", "-z", f"stack-size={_STACK_BYTES}"]
        subprocess.run(
            [linker, "--no-entry", "--strip-all", *stack, *exports, unlinked, "-o", linked], check=True
        )
        return linked.read_bytes()


@cache
def _jitted(function: Any) -> Any:
    source = source_of(function)
    if source.options is None:
        return function.compiled()
    scope = {name: _jitted(value) if is_function(value) else value for name, value in source.scope.items()}
    scope["__name__"] = function.__module__
    exec(compile(source.tree, function.__module__, "exec"), scope)
    options: dict[str, Any] = source.options | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    dispatcher: Any = numba.njit(**options)(scope[function.__name__])
    # Numba would compile a function afresh for each integer constant that it is called with.
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, keywords: template(
        tuple(map(numba.types.unliteral, args)), keywords
    )
    return dispatcher


def _portable_ir() -> list[str]:
    """Each function's IR before LLVM has seen it, and so before the host's pointer size is folded into it."""
    texts, add = [], CPUCodeLibrary.add_ir_module

    def record(library: Any, module: Any) -> None:
        texts.append(re.sub(r"(?m)^target .*$", "", str(module)))
        add(library, module)

    with mock.patch.object(CPUCodeLibrary, "add_ir_module", record):
        for export in EXPORTS:
            arguments = (numba.int64,) * export.__code__.co_argcount
            dispatcher = _jitted(export)
            dispatcher.compile(numba.int64(*arguments))
            inner = dispatcher.overloads[arguments].fndesc.llvm_func_name
            texts.append(_wrapper(export.__name__, inner, len(arguments)))
    return texts


def _wrapper(name: str, inner: str, arity: int) -> str:
    """A function of 32-bit integers around one in Numba's convention: two result pointers come first."""
    numbers = range(arity)
    widened = "\n".join(f"%wide{n} = zext i32 %arg{n} to i64" for n in numbers)
    return f"""
        declare i32 @"{inner}"(ptr, ptr, {", ".join("i64" for _ in numbers)})
        define i32 @{name}({", ".join(f"i32 %arg{n}" for n in numbers)}) {{
            %result = alloca i64
            %exception = alloca ptr
            store i64 -1, ptr %result
            {widened}
            call i32 @"{inner}"(ptr %result, ptr %exception, {", ".join(f"i64 %wide{n}" for n in numbers)})
            %wide = load i64, ptr %result
            %status = trunc i64 %wide to i32
            ret i32 %status
        }}"""


def _link(texts: list[str], layout: str) -> llvm.ModuleRef:
    """One module in which only the exports are visible, so that LLVM may change or drop all the rest."""
    header = f'target triple = "{_TRIPLE}"\ntarget datalayout = "{layout}"\n'
    program = llvm.parse_assembly(header)
    for text in reversed(texts):  # Callers first: a shared definition that nothing uses yet would be dropped.
        program.link_in(llvm.parse_assembly(header + text))
    visible = {export.__name__ for export in EXPORTS}
    for value in (*program.functions, *program.global_variables):
        if not value.is_declaration and value.name not in visible:
            value.linkage = "internal"
    program.verify()
    return program
