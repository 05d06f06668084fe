"""The `capsnet-gtsrb` command. Each subcommand imports TensorFlow only when it runs, so that `--help` is instant."""

from capsnet_gtsrb.cli import affine, attack, predict, reproduce
from capsnet_gtsrb.cli.model_files import import_tf1
from capsnet_gtsrb.cli.options import SignData
from capsnet_gtsrb.cli.train import SignTraining
from pc_adv.commands.problems import DataFlags
from pc_adv.commands.program import Program
from pc_adv.commands.shared import COMMANDS
from pc_adv.commands.training import TrainingFlags

main = Program(
    name="capsnet-gtsrb",
    description="Attack, harden and serve classifiers of traffic signs.",
    kind="signs",
    package="capsnet_gtsrb",
    domain_name="capsnet_gtsrb.domain:SIGNS",
    example_shape=(32, 32, 3),
    groups={DataFlags: SignData, TrainingFlags: SignTraining},
    commands=[predict.predict, attack.attack, *COMMANDS, affine.affine, reproduce.reproduce, import_tf1],
).main
