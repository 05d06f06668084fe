"""Importing a user's own code, which only happens when they name it."""

import ast
import importlib
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, fields, replace
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import keras

from pc_adv.support.errors import InputError, first_line
from pc_adv.support.extras import require_extra

# A model's file may call whatever is registered, so what a module only imports from these is not.
_NOT_THE_USERS = sys.stdlib_module_names | {"keras", "tensorflow", "jax", "torch", "numpy", "scipy"}
_functions: dict[str, Callable[..., Any]] = {}
_Plugin = TypeVar("_Plugin")


def import_module(name: str) -> ModuleType:
    """Import a module by its name or its file's path, and let Keras load its classes and functions."""
    path = Path(name.removesuffix(".py"))
    if (folder := str(path.parent.resolve())) not in sys.path:
        sys.path.append(folder)
    try:
        module = importlib.import_module(path.name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "torch":
            require_extra("torch", name)
        cure = "Name a module that is installed or in the working directory, or a .py file."
        raise InputError(f"Cannot import {name}: {first_line(error)}. {cure}") from error
    if path.parent != Path() and not Path(str(module.__file__)).is_relative_to(folder):
        raise InputError(f"{name} has the same name as {module.__file__}, which Python finds first. Rename it.")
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
    module_name, _, name = path.rpartition(":")
    module = import_module(module_name)
    if not hasattr(module, name):
        raise InputError(f"The module {module_name} has nothing called {name!r}.")
    return getattr(module, name)


def build_model(text: str) -> Any:
    """The model that `module:name` or `module:name(64, classes=40)` names. The arguments are Python's literals.

    A class is built. So is a function that needs no arguments, since it cannot be one from a batch to its scores.
    """
    name, call = found.groups() if (found := re.fullmatch(r"(.*?:\w+)\s*(\(.*\))", text)) else (text, None)
    named = import_object(name)
    if not (call or isinstance(named, type) or (inspect.isroutine(named) and _needs_no_input(named))):
        return named
    try:
        parsed: Any = ast.parse(f"call{call or '()'}", mode="eval").body
        keywords = {keyword.arg: ast.literal_eval(keyword.value) for keyword in parsed.keywords}
        arguments = list(map(ast.literal_eval, parsed.args))
    except (SyntaxError, ValueError, AttributeError) as error:
        raise InputError(f"The arguments of {name} must be numbers, quoted text or lists, not {call}.") from error
    try:
        return named(*arguments, **keywords)
    except Exception as error:
        cure = f" Give its arguments as in '{name}(64, name=40)'." * isinstance(error, TypeError)
        raise InputError(f"Cannot build {text}: {first_line(error)}.{cure}") from error


def _needs_no_input(function: Callable[..., Any]) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return all(own.default is not own.empty or own.kind is own.VAR_KEYWORD for own in parameters)


def build_plugin(text: str, kind: Callable[..., _Plugin], named: Mapping[str, _Plugin] = {}, **changes: Any) -> _Plugin:
    """One of the `named` objects, or a user's `module:Class`. Settings may follow, as in `mine:Noise#tries=50`."""
    base = cast(type, kind)
    name, _, options = (part.strip() for part in text.partition("#"))
    found = import_object(name) if ":" in name else named.get(name.lower())
    if found is None:
        choices = f"one of {', '.join(named)}, or " if named else ""
        raise InputError(f"`{kind.__name__.lower()}` must be {choices}module:Class, not {name!r}.")
    if not (isinstance(found, base) or (isinstance(found, type) and issubclass(found, base))):
        raise InputError(f"{name} is not a pc_adv.{kind.__name__}. Make it a subclass of that.")
    settings, known = _settings_in(options) | changes, [field.name for field in fields(cast(Any, found))]
    if foreign := sorted(settings.keys() - set(known)):
        raise InputError(f"`{foreign[0]}` is not a setting of {name}, which has {', '.join(known) or 'none'}.")
    try:
        return cast(_Plugin, found(**settings) if isinstance(found, type) else replace(cast(Any, found), **settings))
    except TypeError as error:
        raise InputError(f"Cannot build {name}: {first_line(error)}.") from error


def build_layer(cls: Any, name: str, points: int, options: dict[str, Any]) -> keras.layers.Layer:
    """A pooling with these options. One that takes an argument `points` is given it."""
    if not (isinstance(cls, type) and issubclass(cls, keras.layers.Layer)):
        raise InputError(f"The pooling {name} is not a subclass of keras.layers.Layer.")
    sized = {"points": points} if "points" in inspect.signature(cast(Any, cls).__init__).parameters else {}
    try:
        return cls(**sized | options)
    except (TypeError, ValueError) as error:
        raise InputError(f"The pooling {name} does not take these options: {first_line(error)}.") from error


def spelling(plugin: Any, named: Mapping[str, Any] = {}) -> str:
    """The text from which `build_plugin` makes this object again."""
    options = ",".join(f"{name}={value!r}" for name, value in asdict(plugin).items())
    is_named = type(named.get(plugin.name)) is (kind := type(plugin))
    return f"{plugin.name if is_named else f'{kind.__module__}:{kind.__name__}'}#{options}".rstrip("#")


def _settings_in(options: str) -> dict[str, Any]:
    """Values are Python's literals. Anything else is text."""
    settings = {}
    for option in filter(str.strip, re.split(r",(?=\s*\w+\s*=|\s*$)", options)):
        name, _, value = (part.strip() for part in option.partition("="))
        try:
            settings[name] = ast.literal_eval({"true": "True", "false": "False"}.get(value.lower(), value))
        except (ValueError, SyntaxError):
            settings[name] = value
    return settings
