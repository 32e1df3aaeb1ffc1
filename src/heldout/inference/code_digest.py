"""The versions of code, for cache keys."""

import ast
from functools import cache
from importlib.metadata import version
from pathlib import Path

from heldout.core.files import hash_values, list_files


@cache
def hash_source(*names: str) -> str:
    """Hash heldout's files or directories `names`, ignoring comments, docstrings and layout."""
    files = [file for name in names for file in list_files(Path(__file__).parents[1] / name)]
    trees = [ast.parse(file.read_bytes()) for file in files if file.suffix == ".py"]
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = [line for line in node.body if not _is_docstring(line)]
    return hash_values(*map(ast.dump, trees))


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


@cache
def get_library_version(library: str | None) -> str | None:
    return library and version(library)
