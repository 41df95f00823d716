"""The fitness function: the mean Dice similarity coefficient (DSC) of an automaton on training examples."""

import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import cv2
import numpy as np
from PIL import Image

from edgehub import Sample
from edgehub.toolkit import convert_image, map_in_threads
from edgehub_psoca import kernels
from edgehub_psoca.automaton import CELL_OFFSETS, Automaton, count_rule_bits

Protocol = Literal["native", "paper"]

_PAPER_SIZE = (128, 85)  # width, height
_PAPER_ANNOTATION_THRESHOLD = 0.02
_MEMORY_BUDGET_BYTES = 256 << 20
_CHUNK_PIXELS = 1 << 19
_PADDING_PIXELS = 2  # the largest radius


class Example(NamedTuple):
    grey: np.ndarray
    ground_truth: np.ndarray
    border_type: int  # an OpenCV constant


def prepare_example(sample: Sample, protocol: Protocol) -> Example:
    """Convert a sample to a grey image and the union of its annotations.

    The "paper" protocol also rotates it to landscape, downscales it to 128x85, and pads with zeros.
    """
    image, annotations = sample.read()
    grey = convert_image(image, "grey8")
    ground_truth = np.logical_or.reduce(annotations)
    if protocol == "native":
        return Example(grey, ground_truth, cv2.BORDER_REPLICATE)
    if grey.shape[0] > grey.shape[1]:
        grey, ground_truth = np.rot90(grey), np.rot90(ground_truth)
    ground_truth = _resize_to_paper_size(ground_truth.astype(np.float32)) > _PAPER_ANNOTATION_THRESHOLD
    return Example(_resize_to_paper_size(grey), ground_truth, cv2.BORDER_CONSTANT)


def _resize_to_paper_size(image: np.ndarray) -> np.ndarray:
    return np.asarray(Image.fromarray(image).resize(_PAPER_SIZE, Image.Resampling.BILINEAR))


class _Chunk(NamedTuple):
    """Several examples, in the layout that `kernels` describes."""

    pixels: np.ndarray
    spans: np.ndarray


class FitnessEvaluator:
    """Evaluates automata on a fixed set of examples. Those beyond a memory budget are spilled to disk."""

    def __init__(self, examples: Iterable[Example]) -> None:
        self.example_count = 0
        self._resident_chunks: list[_Chunk] = []
        self._spilled_spans: list[np.ndarray] = []
        self._spill_file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._spill_file.close)
        self._dsc_cache: dict[tuple[int, int], float] = {}
        total_bytes = 0
        for chunk in _pack_chunks(examples):
            self.example_count += len(chunk.spans)
            total_bytes += chunk.pixels.nbytes
            if total_bytes <= _MEMORY_BUDGET_BYTES:
                self._resident_chunks.append(chunk)
            else:
                np.save(self._spill_file, chunk.pixels)
                self._spilled_spans.append(chunk.spans)

    def compute_dsc(self, automata: Sequence[Automaton]) -> np.ndarray:
        """Return each automaton's mean DSC. Results are cached, because a swarm revisits parameters."""
        keys = [(automaton.rule & ~1, automaton.phi_threshold) for automaton in automata]
        if missing_keys := sorted(set(keys) - self._dsc_cache.keys()):
            rules, thresholds = np.array(missing_keys).T.copy()
            offsets = _get_neighbour_offsets(max(automaton.radius for automaton in automata))
            means = self._average_chunks(lambda chunk: kernels.sum_dsc(*chunk, offsets, rules, thresholds))
            self._dsc_cache |= zip(missing_keys, means.tolist(), strict=True)
        return np.array([self._dsc_cache[key] for key in keys])

    def compute_radius_1_dsc_table(self) -> np.ndarray:
        """Return the mean DSC of every automaton of radius 1, indexed by [rule // 2, phi threshold]."""
        offsets = _get_neighbour_offsets(1)
        return self._average_chunks(lambda chunk: kernels.sum_dsc_exhaustively(*chunk, offsets))

    def _average_chunks(self, sum_chunk: Callable[[_Chunk], np.ndarray]) -> np.ndarray:
        return np.divide(sum(map_in_threads(sum_chunk, self._iter_chunks())), self.example_count)

    def _iter_chunks(self) -> Iterator[_Chunk]:
        yield from self._resident_chunks
        self._spill_file.seek(0)
        for spans in self._spilled_spans:
            yield _Chunk(np.load(self._spill_file), spans)


def _get_neighbour_offsets(radius: int) -> np.ndarray:
    return np.array(CELL_OFFSETS[1 : count_rule_bits(radius)])


def _pack_chunks(examples: Iterable[Example]) -> Iterator[_Chunk]:
    arrays: list[np.ndarray] = []
    spans: list[tuple[int, int, int, int]] = []
    offset = 0
    for grey, ground_truth, border_type in examples:
        classes = np.pad(ground_truth.astype(np.uint8) + kernels.BACKGROUND, _PADDING_PIXELS)
        padded_grey = cv2.copyMakeBorder(grey, *[_PADDING_PIXELS] * 4, border_type)
        pixels = np.stack([padded_grey, classes]).reshape(2, -1)
        # The kernels read whole blocks, so the last one extends past the image.
        arrays.append(np.pad(pixels, ((0, 0), (0, kernels.BLOCK_PIXELS))))
        stride = classes.shape[1]
        margin = _PADDING_PIXELS * stride + _PADDING_PIXELS
        annotated_count = int(np.count_nonzero(ground_truth))
        spans.append((offset + margin, offset + classes.size - margin, stride, annotated_count))
        offset += arrays[-1].shape[1]
        if offset >= _CHUNK_PIXELS:
            yield _Chunk(np.hstack(arrays), np.array(spans))
            arrays, spans, offset = [], [], 0
    if arrays:
        yield _Chunk(np.hstack(arrays), np.array(spans))
