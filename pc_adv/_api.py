"""Where each public name of `pc_adv` comes from. Importing this registers our layers with Keras."""

import pc_adv.dupnet
import pc_adv.gvg  # noqa: F401
from pc_adv.backbones.classifier import PointCloudClassifier as PointCloudClassifier
from pc_adv.core.attacks.base import run_attack as run_attack
from pc_adv.core.attacks.pgd import PGD as PGD
from pc_adv.core.auditing.outcome import Audit as Audit
from pc_adv.core.errors import InputError as InputError
from pc_adv.core.evaluation import evaluate as evaluate
from pc_adv.core.examples import Examples as Examples
from pc_adv.core.loading import load_model as load_model
from pc_adv.core.loading import load_victim as load_victim
from pc_adv.core.results import Result as Result
from pc_adv.core.threats import L2Ball as L2Ball
from pc_adv.core.threats import LinfBall as LinfBall
from pc_adv.core.victims import Victim as Victim
from pc_adv.data.cloud_files import read_cloud as read_cloud
from pc_adv.data.datasets import load_data as load_data
from pc_adv.data.datasets import load_splits as load_splits
from pc_adv.domain import audit as audit
from pc_adv.serving import export as export
from pc_adv.training.recipes import get_recipe as get_recipe
from pc_adv.training.run import train as train
