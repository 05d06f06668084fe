"""Importing a user's own code, which only happens when they name it."""

import importlib
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

import keras

from pc_adv.core.errors import InputError, first_line

# A model's file may call whatever is registered, so what a module only imports from these is not.
_NOT_THE_USERS = sys.stdlib_module_names | {"keras", "tensorflow", "jax", "torch", "numpy", "scipy"}
_functions: dict[str, Callable[..., Any]] = {}


def import_module(name: str) -> ModuleType:
    """Import an installed module, or one in the working directory, and let Keras load its classes and functions."""
    working_directory = str(Path.cwd())
    if working_directory not in sys.path:
        sys.path.append(working_directory)
    try:
        module = importlib.import_module(name.removesuffix(".py"))
    except Exception as error:
        raise InputError(
            f"Cannot import {name}: {first_line(error)}. Name a module that is installed or in the working directory."
        ) from error
    for value in filter(_is_the_users, list(vars(module).values())):
        if not isinstance(value, type):
            _functions[value.__name__] = value
        elif hasattr(value, "get_config"):
            keras.saving.get_custom_objects().setdefault(value.__name__, value)
    return module


def _is_the_users(value: object) -> bool:
    is_named = callable(value) and hasattr(value, "__name__")
    return is_named and str(getattr(value, "__module__", None) or "builtins").partition(".")[0] not in _NOT_THE_USERS


def register_functions(names: Iterable[str]) -> None:
    """Let Keras find the imported modules' functions of these names.

    Registering them all would be unsafe: Keras takes any string in a model's settings for the function of that name.
    """
    keras.saving.get_custom_objects().update({name: _functions[name] for name in names if name in _functions})


def import_object(path: str) -> Any:
    """The object that `module:name` names."""
    module_name, _, name = path.partition(":")
    module = import_module(module_name)
    if not hasattr(module, name):
        raise InputError(f"The module {module_name} has nothing called {name!r}.")
    return getattr(module, name)
