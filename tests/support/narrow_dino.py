"""`identity` with a narrow DINOv2 and a head, both with seeded weights."""

from contextlib import contextmanager
from unittest import mock

WIDTH = 32
DEPTH = 4


def head():
    import torch

    from jnn_deploy.models.identity.head import Head

    torch.manual_seed(0)
    made = Head(WIDTH, background_pictures=10)
    made.background = torch.nn.functional.normalize(torch.randn(WIDTH, 10), dim=0)
    made.calibration = torch.tensor([10.0, 1.7])
    made.cut_out_bonus = torch.tensor(1.25)
    return made


@contextmanager
def written(folder):
    """Inside this, that folder opens as `identity`."""
    import torch
    import transformers

    from jnn_deploy.models.identity import model

    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=WIDTH, num_hidden_layers=DEPTH, num_attention_heads=2, initializer_range=0.1
    )
    transformers.Dinov2Model(config).save_pretrained(folder)
    with mock.patch.multiple(model, _SMALL=(WIDTH, DEPTH), _fitted_head=head):
        yield folder
