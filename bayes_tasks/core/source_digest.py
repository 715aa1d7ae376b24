"""Digests of a module's source code and its imports, which invalidate cached kernels."""

import ast
import re
import sys
from contextlib import suppress
from functools import cache
from hashlib import sha256
from importlib.util import resolve_name
from pathlib import Path

import numpy as np

# Matching the statements first is much faster than parsing the whole module.
_TOP_LEVEL_IMPORT = re.compile(r"(?m)^(?:from \S+ )?import (?:\([^)]*\)|.*)")


@cache
def compute_source_digest(module_name: str) -> str:
    """Hash the source of `module_name` and of all that it imports from its own package."""
    sources: dict[str, str] = {}
    pending_names = [module_name]
    while pending_names:
        name = pending_names.pop()
        if name not in sources and name in sys.modules:
            sources[name] = _read_source(name)
            pending_names += _list_package_imports(name)
    content = np.__version__ + "".join(sources[name] for name in sorted(sources))
    return sha256(content.encode()).hexdigest()


@cache
def _read_source(module_name: str) -> str:
    path = getattr(sys.modules[module_name], "__file__", None)
    return Path(path).read_text("utf-8") if path else ""


@cache
def _list_package_imports(module_name: str) -> list[str]:
    """Return the dotted names, modules or not, that `module_name` imports from its own package.

    Only eager top-level imports are listed, since a kernel can use no others.
    """
    names: list[str] = []
    for statement in _TOP_LEVEL_IMPORT.findall(_read_source(module_name)):
        with suppress(SyntaxError):
            match ast.parse(statement).body[0]:
                case ast.Import(aliases):
                    names += [alias.name for alias in aliases]
                case ast.ImportFrom(parent, aliases, level):
                    relative_name = "." * (level or 0) + (parent or "")
                    parent = resolve_name(relative_name, sys.modules[module_name].__package__)
                    names += [parent, *(f"{parent}.{alias.name}" for alias in aliases)]
    package_name = module_name.partition(".")[0]
    return [name for name in names if name.partition(".")[0] == package_name]
