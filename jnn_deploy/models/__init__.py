"""The model families. Adding one takes a file and a row here."""

from jnn_deploy.models.alexnet import JointAlexNet
from jnn_deploy.models.base import Model
from jnn_deploy.models.correlation import Correlation
from jnn_deploy.models.darknet import DarkNet
from jnn_deploy.models.finder.model import Finder
from jnn_deploy.models.identity.model import Identity
from jnn_deploy.models.kinds.model import Kinds
from jnn_deploy.models.siamese import Koch, KochBatchNorm, LightVgg, SiameseAlexNet

FAMILIES: dict[str, type[Model]] = {
    family.family: family
    for family in (
        Finder,
        Kinds,
        Identity,
        DarkNet,
        Correlation,
        JointAlexNet,
        SiameseAlexNet,
        Koch,
        KochBatchNorm,
        LightVgg,
    )
}
