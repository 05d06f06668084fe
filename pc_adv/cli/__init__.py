"""The `pc-adv` command. Each subcommand imports TensorFlow only when it runs, so that `--help` is instant."""

from pc_adv.cli import predict, profile, reproduce
from pc_adv.cli.defences import defend, import_, train_upsampler
from pc_adv.cli.options import CloudData
from pc_adv.cli.train import CloudTraining
from pc_adv.commands.problems import DataFlags
from pc_adv.commands.program import Program
from pc_adv.commands.shared import COMMANDS
from pc_adv.commands.training import TrainingFlags

main = Program(
    name="pc-adv",
    description="Attack, harden and serve classifiers of 3D point clouds.",
    kind="clouds",
    package="pc_adv",
    domain_name="pc_adv.clouds.domain:CLOUDS",
    example_shape=(32, 3),
    groups={DataFlags: CloudData, TrainingFlags: CloudTraining},
    commands=[predict.predict, *COMMANDS, profile.profile, reproduce.reproduce, defend, train_upsampler, import_],
).main
