"""Arguments, flags and groups of flags that mean the same in every command."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

import pc_adv
from pc_adv.commands.program import Program
from pc_adv.results.checkpoints import read_card, shipped_folders
from pc_adv.support.errors import InputError
from pc_adv.support.files import read_names, refuse_to_replace

_FOREIGN = "For someone else's model: "
_BALLS = {"linf": "inf", "l2": "2"}
_THREATS_HELP = (
    "linf (the default), l2:SIZE, corruptions, all, or your own as module:Class. For clouds also add, drop, rotation, "
    "occlusion and lidar; for signs sticker, shadow and affine. Repeat it for several."
)
MODEL_HELP = (
    "A shipped name, a run folder, a .keras, .h5, .onnx, .tflite, .pt2 or TorchScript file, a SavedModel, a TF Serving "
    "URL, or module:name for a PyTorch module, its class or a function."
)
Model = Annotated[str, typer.Argument(metavar="MODEL", help=MODEL_HELP)]
KerasModel = Annotated[str, typer.Argument(metavar="MODEL", help="A shipped name, a run folder or a .keras file.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else on standard output.")]
Seed = Annotated[int, typer.Option(min=0, help="Seed for all random numbers.")]
Limit = Annotated[int | None, typer.Option(min=1, help="Test on a seeded sample of this size, across all classes.")]
AttackLimit = Annotated[int | None, typer.Option(min=1, help="Attack only a seeded sample of the test examples.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what an earlier command left in --out.")]
Imports = Annotated[
    list[str] | None, typer.Option("--import", metavar="MODULE", help=_FOREIGN + "a module that defines its layers.")
]
Defence = Annotated[
    str | None, typer.Option("--defence", "--defense", metavar="module:Class", help="Put your own before MODEL.")
]
KerasFile = Annotated[Path, typer.Option("--out", metavar="FILE", help="The .keras file to write.")]
RunFolder = Annotated[Path | None, typer.Option("--out", metavar="RUN", help="By default a new folder under runs.")]


@dataclass(frozen=True, kw_only=True)
class ModelFlags:
    """What the user says of a model that is not ours."""

    program: Program
    imports: Imports = None
    adapter: Annotated[
        str | None, typer.Option(metavar="module:Class", help=_FOREIGN + "your own adapter, which opens MODEL.")
    ] = None
    outputs: Annotated[
        str | None, typer.Option(help=_FOREIGN + "logits, probabilities, sigmoids or lengths. By default found out.")
    ] = None
    bounds: Annotated[
        tuple[float, float] | None, typer.Option(metavar="LOW HIGH", help=_FOREIGN + "the range of legal input values.")
    ] = None
    classes: Annotated[Path | None, typer.Option(metavar="FILE", help=_FOREIGN + "its class names, one a line.")] = None

    weights: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="A state dict for the PyTorch module that module:name is. One for each."),
    ] = None
    channels_first: Annotated[
        bool | None,
        typer.Option("--channels-first/--channels-last", show_default=False, help=_FOREIGN + "by default found out."),
    ] = None
    mean: Annotated[str | None, typer.Option(metavar="N,N,N", help=_FOREIGN + "taken off each channel first.")] = None
    std: Annotated[str | None, typer.Option(metavar="N,N,N", help=_FOREIGN + "what each is then divided by.")] = None
    size: Annotated[str | None, typer.Option(help=_FOREIGN + "its images', such as 224, 48x64 or 32x32x1.")] = None

    def open(self, model: str) -> "pc_adv.Victim":
        from pc_adv.support.plugins import import_module, import_object
        from pc_adv.victims.loading import parse_numbers

        for module in self.imports or ():
            import_module(module)
        adapter = self.adapter and import_object(self.adapter)
        if adapter and not (isinstance(adapter, type) and issubclass(adapter, pc_adv.Adapter)):
            raise InputError(f"{self.adapter} is not a pc_adv.Adapter. Make it a subclass of that.")
        if len(self.weights or ()) > 1:
            raise InputError("Give one --weights for one model.")
        declared = {"outputs": self.outputs and self.outputs.lower(), "bounds": self.bounds, "adapter": adapter}
        declared |= {"class_names": self.classes and read_names(self.classes), "channels_first": self.channels_first}
        for name, text in given(mean=self.mean, std=self.std, size=self.size).items():
            try:
                declared[name] = parse_numbers(text)
            except ValueError as error:
                raise InputError(f"--{name} takes numbers with commas between them, not {text!r}.") from error
        victim: pc_adv.Victim = self.program.api.load_victim(
            model, weights=next(iter(self.weights or ()), None), **declared
        )
        return victim

    def open_each(self, models: Sequence[str], *, spare_shipped: bool = True) -> dict[str, "pc_adv.Victim"]:
        """By names that tell them apart. The flags leave alone a shipped model and, among several, any with a card."""
        from pc_adv.victims.adapters.functions import Function

        if len(models) == 1 and not (spare_shipped and models[0] in shipped_folders()):
            return {models[0] + "".join(f"#weights={own}" for own in self.weights or ()): self.open(models[0])}
        weights, victims = list(self.weights or ()), {}
        bare = [own for own in models if Function.accepts(own.partition("#")[0]) and "weights=" not in own]
        if weights and len(weights) != len(bare):
            raise InputError("Give one --weights for each module:name, or write each as module:name#weights=FILE.")
        for model in models:
            own = [weights.pop(0)] if weights and model in bare else None
            flags = ModelFlags(program=self.program, imports=self.imports) if read_card(model) else self
            victims[f"{model}#weights={own[0]}" if own else model] = replace(flags, weights=own).open(model)
        return victims


class Size(NamedTuple):
    """A threat's size as it was typed. For images, one that is written over 255 counts grey levels."""

    amount: float
    counts_levels: bool

    def in_units_of(self, bounds: Sequence[float], data_range: Sequence[float] | None = None) -> float:
        """For a model with these bounds. A plain number is in the units of the data, where those are others."""
        model_span, data_span = (high - low for low, high in (bounds, data_range or bounds))
        return self.amount * (model_span / (1 if self.counts_levels else data_span))


class Ball(NamedTuple):
    """A norm ball as it was typed. Its units, and its size if none was given, depend on the model and the data."""

    norm: str | None
    size: Size | None


@dataclass(frozen=True, kw_only=True)
class ThreatFlags:
    """What the attacker may do."""

    program: Program
    threat: Annotated[list[str] | None, typer.Option(metavar="NAME[:SIZE]", help=_THREATS_HELP)] = None
    epsilon: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE",
            help="The threat's size, in the data's units. For images N/255 is N grey levels. By default 0.05 of a "
            "typical cloud's radius, or 8/255. In training it is the recipe's, and 0 trains plainly.",
        ),
    ] = None
    norm: Annotated[str | None, typer.Option(help="inf or 2: the same as --threat linf or l2.")] = None

    def read(self) -> list["Ball | pc_adv.Threat"]:
        """Each threat once. Among several, `--epsilon` sizes the L-infinity ball."""
        if self.threat and self.norm:
            raise InputError("Give --threat or --norm, not both.")
        if not self.threat:
            return [Ball(self.norm and self.norm.lower(), _size("--epsilon", self.epsilon))]
        everything, texts = ["linf", *self.program.domain.threats], [own.strip() for own in self.threat]
        named = {re.split("[:#]", text.lower())[0].strip() for text in texts}  # Its own size wins over that of "all".
        rest = [name for name in everything if name not in named]
        texts = [own for text in texts for own in (rest if text.lower() == "all" else [text])]
        sized = [len(texts) == 1 or text.lower() == "linf" for text in texts]
        if self.epsilon and not any(sized):
            raise InputError("With several threats, write each as NAME:SIZE, and leave out --epsilon.")
        return list(
            dict.fromkeys(
                self._one(text, self.epsilon if own else None) for text, own in zip(texts, sized, strict=True)
            )
        )

    def _one(self, whole: str, epsilon: str | None) -> "Ball | pc_adv.Threat":
        from pc_adv.support.plugins import build_plugin

        text, _, settings = whole.partition("#")
        name, typed = found.groups() if (found := re.fullmatch(r"(.+?)\s*:\s*([-+\d.][^:]*)", text)) else (text, None)
        if typed and epsilon:
            raise InputError(f"--threat {text} has its size already. Leave out --epsilon.")
        size, named = (
            _size("--epsilon" if epsilon else f"The size of {name}", typed or epsilon),
            self.program.domain.threats,
        )
        if ":" in name:
            own: pc_adv.Threat = build_plugin(
                f"{name}#{settings}", pc_adv.Threat, **given(epsilon=size and size.amount)
            )
            return own
        if name.lower() in _BALLS and not settings and (size or name.lower() != "l2"):
            return Ball(_BALLS[name.lower()], size)
        if name.lower() not in named:
            choices = ", ".join(["linf", "linf:SIZE", "l2:SIZE", *named, "all"])
            raise InputError(f"--threat must be {choices} or module:Class, not {whole!r}.")
        threat: pc_adv.Threat = build_plugin(f"{name}#{settings}", pc_adv.Threat, named)
        if size and (threat := threat.resized(size.amount)).amount != size.amount:
            raise InputError(f"The size of {name} is a whole number, not {typed or epsilon}.")
        return threat


def _size(flag: str, typed: str | None) -> Size | None:
    amount = parse_amount(flag, typed)
    return None if amount is None else Size(amount, re.search(r"/\s*255\s*$", str(typed)) is not None)


def parse_amount(flag: str, text: str | None) -> float | None:
    """A number that may be written as a fraction, such as 8/255."""
    try:
        return None if text is None else float(Fraction(text.replace(" ", "")))
    except (ValueError, ZeroDivisionError, OverflowError) as error:
        raise InputError(f"{flag} must be a number such as 0.03 or a fraction such as 8/255, not {text!r}.") from error


def given(**flags: Any) -> dict[str, Any]:
    """The flags that the user set."""
    return {name: value for name, value in flags.items() if value is not None}


def check_keras_file(out: Path, overwrite: bool) -> None:
    """Refuse, before any work, an `--out` that a model cannot or must not be saved as."""
    if out.suffix != ".keras" or out.is_dir():
        raise InputError(f"--out must name a file that ends in .keras, not {out}.")
    refuse_to_replace([out], overwrite)
