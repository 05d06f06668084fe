"""One of the two programs, and how a command's groups of flags are filled in."""

import importlib
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from inspect import Parameter, Signature, signature
from typing import TYPE_CHECKING, Any, NamedTuple

import typer

from pc_adv.commands import display, runner

if TYPE_CHECKING:
    from pc_adv.auditing.domains import Domain


class Subcommands(NamedTuple):
    name: str
    description: str
    commands: Sequence[Callable[..., None]]


Command = Callable[..., None] | Subcommands


@dataclass(frozen=True, kw_only=True)
class Program:
    """What the shared commands must know of clouds or of signs. Nothing here loads TensorFlow before it is used.

    Attributes:
        kind: "clouds" or "signs", as cards name it.
        package: The one whose public names the commands call.
        domain_name: Its `Domain`, as `module:name`.
        example_shape: That of a small input.
        groups: For each abstract group of flags, this program's own.
        commands: Each is called as its function is.
    """

    name: str
    description: str
    kind: str
    package: str
    domain_name: str
    example_shape: tuple[int, ...]
    groups: Mapping[type, type]
    commands: Sequence[Command]

    @property
    def api(self) -> Any:
        return importlib.import_module(self.package)

    @property
    def domain(self) -> "Domain":
        domain: Domain = pkgutil.resolve_name(self.domain_name)
        return domain

    def main(self, arguments: Sequence[str] | None = None) -> None:
        """Run the program on these arguments, or on the process's own."""
        app = runner.make_app(self.description)
        self._register(app, self.commands)
        runner.run(app, self.name, arguments)

    def _register(self, app: typer.Typer, commands: Sequence[Command]) -> None:
        for own in commands:
            if isinstance(own, Subcommands):
                app.add_typer(inner := typer.Typer(help=own.description, no_args_is_help=True), name=own.name)
                self._register(inner, own.commands)
            else:
                app.command(own.__name__.strip("_").replace("_", "-"))(self._flattened(own))

    def _flattened(self, function: Callable[..., None]) -> Callable[..., None]:
        """The command as typer wants it. A parameter that is a dataclass stands for its fields, which are flags."""

        def parameters(target: Callable[..., Any]) -> list[tuple[Parameter, Any]]:
            listed = signature(target).parameters.values()
            return [(own, self.groups.get(own.annotation, own.annotation)) for own in listed]

        def flags(target: Any) -> Iterator[Parameter]:
            for own, kind in parameters(target):
                if kind is not Program:
                    yield from flags(kind) if is_dataclass(kind) else [own.replace(kind=Parameter.KEYWORD_ONLY)]

        def called(target: Any, values: dict[str, Any]) -> Any:
            def value(name: str, kind: Any) -> Any:
                return self if kind is Program else called(kind, values) if is_dataclass(kind) else values[name]

            return target(**{own.name: value(own.name, kind) for own, kind in parameters(target)})

        def command(**values: Any) -> None:
            with display.results_only():
                called(function, values)

        command.__doc__ = function.__doc__
        command.__annotations__ = {own.name: own.annotation for own in flags(function)}
        vars(command)["__signature__"] = Signature(list(flags(function)))
        return command
