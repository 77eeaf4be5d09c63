import pytest
import torch
from torch.nn import functional

from osiriskit.deep.models.architecture import Architecture
from osiriskit.deep.models.backbone import Backbone, make_backbone_inputs
from osiriskit.deep.train.losses import ArcFace

pytestmark = pytest.mark.slow


def test_backbone_iresnet_50_reduces_its_loss_in_one_step():
    torch.manual_seed(0)
    backbone, arcface = Backbone(Architecture()), ArcFace(4, 256)
    assert (
        sum(
            isinstance(module, torch.nn.Conv2d) and module.kernel_size == (3, 3)
            for module in backbone.modules()
        )
        == 49
    )
    optimizer = torch.optim.SGD(backbone.parameters(), 1e-4)
    strips, labels = torch.randn(4, 1, 112, 112), torch.arange(4)
    (initial_loss := arcface(backbone(strips), labels)).backward()
    optimizer.step()
    assert arcface(backbone(strips), labels) < initial_loss


def test_make_backbone_inputs_matches_a_bilinear_resize():
    strips = torch.randint(0, 256, (2, 112, 112), generator=torch.Generator().manual_seed(0))
    downsampled = functional.interpolate(
        make_backbone_inputs(strips), 28, mode="bilinear", antialias=True
    )
    assert torch.allclose(
        make_backbone_inputs(strips, 28),
        functional.interpolate(downsampled, 112, mode="bilinear"),
        atol=1e-5,
    )
