"""Where each public name of `capsnet_gtsrb` comes from. Importing this registers our layers with Keras."""

from capsnet_gtsrb.attacks.capsattack import CapsAttack as CapsAttack
from capsnet_gtsrb.attacks.square import Square as Square
from capsnet_gtsrb.data.datasets import load_data as load_data
from capsnet_gtsrb.data.datasets import load_splits as load_splits
from capsnet_gtsrb.data.images import read_image as read_image
from capsnet_gtsrb.domain import audit as audit
from capsnet_gtsrb.models.ameen import import_ameen as import_ameen
from capsnet_gtsrb.models.capsnet import CapsuleNet as CapsuleNet
from capsnet_gtsrb.models.convnets import LeNet as LeNet
from capsnet_gtsrb.models.convnets import VGGNet as VGGNet
from capsnet_gtsrb.serving import export as export
from capsnet_gtsrb.training.recipes import get_recipe as get_recipe
from capsnet_gtsrb.training.run import train as train
from pc_adv.core.loading import load_model as load_model
from pc_adv.core.loading import load_victim as load_victim
