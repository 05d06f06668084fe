"""The `capsnet-gtsrb` command. Each subcommand imports TensorFlow only when it runs, so that `--help` is instant."""

from collections.abc import Sequence

from capsnet_gtsrb.cli import affine, attack, evaluate, model_files, predict, reproduce, train
from pc_adv.core.commands import display, options, runner

app = runner.make_app("Traffic-sign classifiers and attacks on them.")
app.command("attack")(attack.attack)
app.command("train")(train.train)
app.command("evaluate")(evaluate.evaluate)
app.command("audit")(evaluate.audit)
app.command("merge")(evaluate.merge)
app.command("predict")(predict.predict)
app.command("affine")(affine.affine)
app.command("reproduce")(reproduce.reproduce)
app.command("export")(model_files.export)
app.command("import-tf1")(model_files.import_tf1)


@app.command()
def models(as_json: options.Json = False) -> None:
    """List the traffic-sign checkpoints that ship with pc-adv."""
    display.print_models("signs", as_json)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run `capsnet-gtsrb` on these arguments, or on the process's own."""
    runner.run(app, "capsnet-gtsrb", arguments)
