"""Loaders for the standard public datasets: BSDS500, BIPED, UDED, Multicue, NYUD and PASCAL Context."""

import hashlib
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np

from edgehub._utils.filesystem import read_text
from edgehub.datasets.annotations import EXACT, read_annotations, read_regions
from edgehub.datasets.base import Dataset, Sample
from edgehub.datasets.pairing import pair_files
from edgehub.errors import InputError, format_truncated_list
from edgehub.io.errors import prefix_errors_with_path
from edgehub.io.images import read_image, read_mat

_BIPED_SUBDIRECTORIES = {"test": "test/rgbr", "train": "train/rgbr/real"}
_NYUD_UNCROPPED_SHAPE = (480, 640)
_NYUD_CROP = slice(45, 470), slice(40, 600)
_NYUD_ANNOTATION_DIRECTORIES = ("test/groundTruth", "test/GT", "groundTruth/test", "groundTruth")
_VOC_DIRECTORIES = (".", "..", "VOC2010", "VOCdevkit/VOC2010")


class BSDS500(Dataset):
    """The Berkeley Segmentation Data Set (Arbeláez et al., 2011)."""

    splits = ("test", "train", "val")
    has_official_annotations = True
    sizes = {"test": 200, "train": 200, "val": 100}

    def samples(self, split: str) -> list[Sample]:
        return pair_files(self.root / "images" / split, self.root / "groundTruth" / split)


class BIPED(Dataset):
    """Barcelona Images for Perceptual Edge Detection (Soria et al., 2020)."""

    splits = ("test", "train")
    has_official_annotations = True
    sizes = {"test": 50, "train": 200}

    def samples(self, split: str) -> list[Sample]:
        # The dataset's list files are unreliable, so the files are paired by name.
        subdirectory = _BIPED_SUBDIRECTORIES[split]
        return pair_files(
            self.root / "imgs" / subdirectory, self.root / "edge_maps" / subdirectory, white_on_black=True
        )


class UDED(Dataset):
    """The Unified Dataset for Edge Detection (Soria et al., 2023), which has only a test split."""

    has_official_annotations = True
    sizes = {"test": 30}

    def samples(self, split: str) -> list[Sample]:
        return pair_files(self.root / "imgs", self.root / "gt", white_on_black=True)


class MulticueEdge(Dataset):
    """The edge annotations of Multicue's 100 scenes (Mély et al., 2016).

    There is no official split. Papers average over three, which `multicue-test-N.lst` files can specify.
    """

    splits = ("test", "train", "test2", "train2", "test3", "train3")
    has_official_annotations = True
    sizes = {split: 20 if split.startswith("test") else 80 for split in splits}
    annotation_subdirectory = "edges"

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        if not self._find_list_file("1"):
            self.caveat = "split drawn by edgehub, as no multicue-test-1.lst was found"

    @property
    def training_split(self) -> str:
        return "train"  # train2 and train3 contain images of the first test split

    def samples(self, split: str) -> list[Sample]:
        annotations = self.root / "ground-truth/images" / self.annotation_subdirectory
        # The download includes video frames without annotations, so the ids come from the annotations.
        ids = sorted({path.name.partition(".")[0] for path in annotations.glob("[!.]*.png")})
        fold = split[-1] if split[-1].isdigit() else "1"
        if list_file := self._find_list_file(fold):
            lines = read_text(list_file).replace("\\", "/").splitlines()
            test_ids = [PurePosixPath(line.split()[0]).stem for line in lines if line.strip()]
            if missing := sorted(set(test_ids) - set(ids)):
                raise InputError(
                    f"{annotations} is missing {format_truncated_list(missing)}, which {list_file} lists"
                )
        else:
            shuffled = sorted(ids, key=lambda name: hashlib.sha256(f"{fold}{name}".encode()).digest())
            test_ids = shuffled[: math.ceil(len(ids) / 5)]
        split_ids = [name for name in ids if (name in test_ids) == split.startswith("test")]
        return pair_files(self.root / "images", annotations, white_on_black=True, ids=split_ids)

    def _find_list_file(self, fold: str) -> Path | None:
        for directory in (self.root, self.root / "lists", self.root.parent / "lists"):
            if (path := directory / f"multicue-test-{fold}.lst").is_file():
                return path
        return None


class MulticueBoundary(MulticueEdge):
    """The object boundary annotations of Multicue."""

    annotation_subdirectory = "boundaries"


class NYUD(Dataset):
    """NYU Depth v2 (Silberman et al., 2012), cropped to 560x425.

    The layout is Gupta's, RCF's, or test images in `img` and `gt`. Annotations are MATLAB or PNG files.
    """

    splits: tuple[str, ...] = ("test", "train", "val")
    has_official_annotations = True
    sizes = {"test": 654, "train": 381, "val": 414}
    max_dist = 0.011

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._has_gupta_layout = (root / "benchmarkData").is_dir()
        if not self._has_gupta_layout:
            self.splits = ("test",)

    def samples(self, split: str) -> list[Sample]:
        uncropped = self._pair_gupta_files(split) if self._has_gupta_layout else self._pair_test_files()
        return [
            Sample(
                sample.id,
                partial(_read_cropped_image, sample.image),  # type: ignore[arg-type]
                partial(
                    _read_cropped_layers, partial(read_annotations, kind=EXACT), sample.annotation_files[0]
                ),
                regions=partial(_read_cropped_layers, read_regions, sample.annotation_files[0]),
            )
            for sample in uncropped
        ]

    def _pair_gupta_files(self, split: str) -> list[Sample]:
        splits_file = self.root / "benchmarkData/metadata/eccv14-splits.mat"
        with prefix_errors_with_path(splits_file):
            ids = [f"img_{int(number)}" for number in np.ravel(read_mat(splits_file).get(split, []))]
        return pair_files(self.root / "data/images", self.root / "benchmarkData/groundTruth", ids=ids)

    def _pair_test_files(self) -> list[Sample]:
        images = self.root / "test/Images"
        if not images.is_dir():
            samples = pair_files(self.root / "img", self.root / "gt")
            if len(samples) > self.sizes["test"]:
                raise InputError(
                    f"{self.root / 'img'} contains {len(samples)} images; expected only NYUD's "
                    f"{self.sizes['test']} test images"
                )
            return samples
        for name in _NYUD_ANNOTATION_DIRECTORIES:
            if any(path.suffix in (".mat", ".png") for path in (self.root / name).glob("*")):
                may_contain_other_splits = name == "groundTruth"
                ids = sorted(path.stem for path in images.glob("img_*")) if may_contain_other_splits else None
                return pair_files(images, self.root / name, ids=ids)
        raise InputError(
            f"NYUD's test annotations are a separate download: put them in {self.root}/test/groundTruth"
        )


def _read_cropped_image(path: Path) -> np.ndarray:
    image = read_image(path)
    return image[_NYUD_CROP] if image.shape[:2] == _NYUD_UNCROPPED_SHAPE else image


def _read_cropped_layers(read_layers: Callable[[Path], np.ndarray], path: Path) -> np.ndarray:
    layers = read_layers(path)
    return layers[:, *_NYUD_CROP] if layers.shape[1:] == _NYUD_UNCROPPED_SHAPE else layers


class PascalContext(Dataset):
    """PASCAL Context (Mottaghi et al., 2014).

    The annotations are the boundaries of its label maps, and VOC's validation set is the test split.
    """

    splits = ("test", "train")
    has_official_annotations = True
    sizes = {"test": 5105, "train": 4998}

    def samples(self, split: str) -> list[Sample]:
        name = "val.txt" if split == "test" else "train.txt"
        ids = read_text(self._find_voc_path(f"ImageSets/Context/{name}", f"ImageSets/Main/{name}")).split()
        return pair_files(self._find_voc_path("JPEGImages"), self.root / "trainval", ids=ids)

    def _find_voc_path(self, *names: str) -> Path:
        for name in names:
            for directory in _VOC_DIRECTORIES:
                if (path := self.root / directory / name).exists():
                    return path
        raise InputError(f"{self.root} is missing {names[-1]}, which is part of PASCAL VOC 2010")
