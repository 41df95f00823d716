"""The declarations of a `Dataset` subclass."""

from pathlib import Path

import numpy as np
import pytest

import edgehub

STRIPE = np.pad(np.full((60, 5), 255, np.uint8), 20)  # inferred as a line


class Stripes(edgehub.Dataset):
    annotation_type = "regions"

    def samples(self, split):
        return [edgehub.Sample("a", self.root / "a.png", [self.root / "a.png"])]


def count_boundaries_in_row(dataset):
    return dataset.select()[0].read()[1][0, 50].sum()


@pytest.fixture
def stripes(save_image):
    save_image("a.png", STRIPE)
    return Stripes(Path())


@pytest.mark.parametrize("is_official", [False, True])
def test_declared_annotation_type_replaces_inference(stripes, is_official):
    stripes.has_official_annotations = is_official
    assert count_boundaries_in_row(stripes) == 2
    assert stripes.select()[0].read_objects()[0].any()


def test_annotations_argument_overrides_declared_type(stripes):
    assert count_boundaries_in_row(edgehub.load_dataset(stripes, annotations="lines")) == 1


def test_declared_type_survives_range_argument(stripes):
    assert count_boundaries_in_row(edgehub.load_dataset(stripes, range=(0, 255))) == 2


def test_invalid_annotation_type_is_reported(stripes):
    stripes.annotation_type = "masks"
    with pytest.raises(edgehub.InputError, match="annotation_type='masks'"):
        stripes.select()


def test_region_type_rejects_annotation_functions(stripes):
    stripes.samples = lambda split: [edgehub.Sample("a", Path("a.png"), lambda: STRIPE)]
    with pytest.raises(edgehub.InputError, match="requires annotation files"):
        stripes.select()
