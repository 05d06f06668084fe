"""The `pc-adv` command. Each subcommand imports TensorFlow only when it runs, so that `--help` is instant."""

from collections.abc import Sequence

from pc_adv.cli import defences, evaluate, export, predict, profile, record, reproduce, train
from pc_adv.core.commands import display, options, runner

app = runner.make_app("Attack, harden and serve classifiers of 3D point clouds.")
app.command("train")(train.train)
app.command("evaluate")(evaluate.evaluate)
app.command("audit")(evaluate.audit)
app.command("merge")(evaluate.merge)
app.command("record")(record.record)
app.command("predict")(predict.predict)
app.command("export")(export.export)
app.command("profile")(profile.profile)
app.command("reproduce")(reproduce.reproduce)
app.command("defend")(defences.defend)
app.command("train-upsampler")(defences.train_upsampler)
app.command("import")(defences.import_weights)


@app.command()
def models(as_json: options.Json = False) -> None:
    """List the checkpoints that ship with pc-adv."""
    display.print_models("clouds", as_json)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run `pc-adv` on these arguments, or on the process's own."""
    runner.run(app, "pc-adv", arguments)
