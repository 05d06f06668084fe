"""Importing a user's own code, which only happens when they name it."""

import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import keras

from pc_adv.core.errors import InputError, first_line


def import_module(name: str) -> ModuleType:
    """Import an installed module, or one in the working directory, and let Keras load its layers."""
    working_directory = str(Path.cwd())
    if working_directory not in sys.path:
        sys.path.append(working_directory)
    try:
        module = importlib.import_module(name.removesuffix(".py"))
    except Exception as error:
        raise InputError(
            f"Cannot import {name}: {first_line(error)}. Name a module that is installed or in the working directory."
        ) from error
    for value in vars(module).values():
        if isinstance(value, type) and issubclass(value, keras.Layer) and not value.__module__.startswith("keras."):
            keras.saving.get_custom_objects().setdefault(value.__name__, value)
    return module


def import_object(path: str) -> Any:
    """The object that `module:name` names."""
    module_name, _, name = path.partition(":")
    module = import_module(module_name)
    if not hasattr(module, name):
        raise InputError(f"The module {module_name} has nothing called {name!r}.")
    return getattr(module, name)
