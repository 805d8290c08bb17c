"""Imports the user's own modules, which register models, losses and data sets with the host."""

import importlib
import sys
import traceback
from collections.abc import Iterable
from contextlib import suppress
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..files import compute_digest, get_cache_directory, write_text


def resolve_imports(names: Any, directory: Path = Path()) -> list[str]:
    """Module names as they are, and files as absolute paths."""
    names = [names] if isinstance(names, str) else names or []
    if not isinstance(names, list | tuple) or not all(isinstance(n, str) and n for n in names):
        raise UserError(f"imports takes a list of .py files or module names, got {names!r}.")
    return [
        str((directory / Path(n).expanduser()).resolve()) if n.endswith(".py") else n for n in names
    ]


def _import_file(path: Path) -> None:
    if not path.is_file():
        raise UserError(f"There is no file {path} to import.")
    if any(
        vars(m).get("__file__") == str(path)
        for m in [*sys.modules.values()]
        if hasattr(m, "__dict__")
    ):
        return
    name = f"{path.stem}_{compute_digest(path)}" if path.stem in sys.modules else path.stem
    if str(path.parent) not in sys.path:  # so that it can import its siblings
        sys.path.append(str(path.parent))
    spec: Any = spec_from_file_location(name, path)
    sys.modules[name] = module = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise


def _get_trust_record_path(name: str) -> Path:
    return get_cache_directory() / "imports" / compute_digest(name)


def import_modules(names: Iterable[str]) -> None:
    """Import the results of `resolve_imports`, which the user has named, and remember that."""
    for name in names:
        try:
            if name.endswith(".py"):
                _import_file(Path(name))
            else:
                importlib.import_module(name)
        except UserError:
            raise
        except Exception as error:  # the user's code may raise anything
            lines = [
                f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == name
            ]
            location = f"{name}, line {lines[-1]}" if lines else name
            raise UserError(f"Cannot import {location}: {type(error).__name__}: {error}") from error
        with suppress(OSError):
            if not (path := _get_trust_record_path(name)).exists():
                write_text(path, name)


def select_trusted_imports(names: Any) -> list[str]:
    """Those of a stored cfg's `imports` that this user has named before. Others could be anyone's."""
    existing = (n for n in resolve_imports(names) if not n.endswith(".py") or Path(n).exists())
    return [name for name in existing if _get_trust_record_path(name).exists()]
