"""The edge loss, and the two steps that modify its labels: the anchor and label alignment."""

import pytest

from edgehub.training.recipe import Recipe, load_recipe
from edgehub_fdc.family import FAMILY

torch = pytest.importorskip("torch")

from edgehub.training.augmentation import Batch
from edgehub.training.distillation import Anchor
from edgehub.training.label_alignment import align_label
from edgehub.training.losses import compute_edge_loss


def test_paper_recipe_uses_class_balanced_cross_entropy():
    torch.manual_seed(0)
    logits, label = torch.randn(2, 7, 8, 8), (torch.rand(2, 1, 8, 8) < 0.1).float()
    weight = torch.where(label == 1, 1 - label.mean(), label.mean())
    expected = 7 * torch.nn.functional.binary_cross_entropy_with_logits(
        logits, label.expand_as(logits), weight
    )
    batch = Batch(None, label, torch.ones_like(label), None, None, None)
    actual = compute_edge_loss(logits, batch, load_recipe("paper", FAMILY.recipe_directory))
    assert actual.item() == pytest.approx(expected.item(), rel=1e-5)


def test_anchor_relabels_photos_but_not_generated_crops():
    torch.manual_seed(0)
    module, metadata = FAMILY.load_module(FAMILY.find_weights("fdc-tiny"))
    rgb, label = torch.rand(2, 3, 32, 32), torch.zeros(2, 1, 32, 32)
    batch = Batch(rgb, label, torch.ones_like(label), rgb, torch.tensor([False, True]), None)
    anchor = Anchor(module, metadata, Recipe(anchor=1, positive_weight=8))
    photo_label, generated_label = anchor.blend_labels(batch, torch.contiguous_format).label
    loss_minimiser = 8 * photo_label / (1 + 7 * photo_label)
    assert torch.allclose(loss_minimiser, module(rgb)[0].sigmoid(), atol=0.05)
    assert not generated_label.any()


@pytest.mark.parametrize("is_vertical", [True, False])
def test_align_label_merges_disagreeing_annotations(is_vertical):
    label, log_odds = torch.zeros(2, 1, 1, 24, 24)
    label[..., [9, 12]], log_odds[..., 10] = 0.5, 9
    if not is_vertical:
        label, log_odds = label.mT, log_odds.mT
    assert torch.allclose(align_label(label, log_odds, 1.5), log_odds / 9, atol=0.01)
