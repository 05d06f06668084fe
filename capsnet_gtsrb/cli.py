"""The `capsnet-gtsrb` command."""

from collections.abc import Sequence

from pc_adv.core.commands import display, options, runner

app = runner.make_app("Traffic-sign classifiers and attacks on them.")


@app.command()
def models(as_json: options.Json = False) -> None:
    """List the traffic-sign checkpoints that ship with pc-adv."""
    display.print_models("signs", as_json)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run `capsnet-gtsrb` on these arguments, or on the process's own."""
    runner.run(app, "capsnet-gtsrb", arguments)
