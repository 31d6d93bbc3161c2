"""What the decoder is compiled from: the functions that its exports reach, less the encoder's branches.

The build compiles exactly these syntax trees, and the fingerprint hashes them with the constants that they
read. So a comment, or a change to the encoder alone, leaves the checked-in module current.
"""

from __future__ import annotations

import ast
import hashlib
import inspect
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from splatpack.runtime.jit import Kernel

_WHEN_DECODING = {"coder.encoding": False, "len(job.record)": 0}
_OURS = "splatpack."
_IMPORTED_LATE = Path(__file__).parents[2] / "kernels/simd_types.py"
"""The operators of vectors, which no function names."""
_PLAIN_OPTIONS = {"error_model": "numpy", "_nrt": False}


@dataclass(frozen=True)
class Source:
    tree: ast.Module
    scope: dict[str, Any]
    """The names that the tree reads from outside itself."""
    options: dict[str, Any] | None
    """For `numba.njit`. None for an intrinsic."""


def is_function(value: Any) -> bool:
    return isinstance(value, Kernel) or (
        isinstance(value, FunctionType) and value.__module__.startswith(_OURS)
    )


@cache
def source_of(function: Kernel | FunctionType) -> Source:
    plain = inspect.unwrap(function)
    tree = _Decoding().visit(ast.parse(textwrap.dedent(inspect.getsource(plain))))
    outer = plain.__globals__ | inspect.getclosurevars(plain).nonlocals
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    own = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    own |= {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    scope = {name: outer[name] for name in sorted({node.id for node in names} - own) if name in outer}
    options = function._options if isinstance(function, Kernel) else _PLAIN_OPTIONS
    return Source(ast.fix_missing_locations(tree), scope, options)


def fingerprint(exports: Iterable[Callable[..., int]]) -> str:
    """A hash that changes when the compiled code would."""
    late = ast.parse(_IMPORTED_LATE.read_text(encoding="utf-8"))
    return _hash([_describe(tuple(exports)), ast.unparse(_Decoding().visit(late))])


def _describe(value: Any) -> Any:
    if is_function(value):
        return _describe_function(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.name, value.tolist()
    if isinstance(value, tuple):
        return [_describe(item) for item in value]
    if isinstance(value, ModuleType) and not value.__name__.startswith(_OURS):
        return value.__name__
    if isinstance(value, type) and hasattr(value, "_fields"):
        return value._fields
    if isinstance(value, int | float | str):
        return value
    raise TypeError(f"the decoder reads {value!r}, which the fingerprint does not cover")


@cache
def _describe_function(function: Kernel | FunctionType) -> str:
    source = source_of(function)
    options = source.options and [source.options.get(name) for name in ("fastmath", "error_model")]
    return _hash([ast.unparse(source.tree), options, [_describe(value) for value in source.scope.values()]])


def _hash(parts: list[Any]) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


class _Decoding(ast.NodeTransformer):
    """Drops what cannot run in a decoder, and what is only for readers: docstrings and annotations."""

    def generic_visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Attribute | ast.Call) and (text := ast.unparse(node)) in _WHEN_DECODING:
            return ast.Constant(_WHEN_DECODING[text])
        node = super().generic_visit(node)
        match node:
            case ast.FunctionDef():
                node.decorator_list, node.returns = [], None
            case ast.arg():
                node.annotation = None
            case ast.Expr(ast.Constant(str())):
                return None
            case ast.BoolOp(ast.And(), [ast.Constant(False) as first, *_]):
                return first
            case ast.If(ast.Constant(test)) | ast.IfExp(ast.Constant(test)):
                return node.body if test else node.orelse
            case ast.For(iter=ast.Call(ast.Name("range"), [ast.Constant(0)])):
                return None
        if hasattr(node, "body") and node.body == []:
            node.body = [ast.Pass()]
        return node
