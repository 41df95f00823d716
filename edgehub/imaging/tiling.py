"""Division of a large image into overlapping tiles whose edge maps join without seams."""

import math
from itertools import pairwise, product
from typing import NamedTuple

MAX_TILE_SIDE = 2048

Window = tuple[slice, slice]


class Tile(NamedTuple):
    source: Window  # the detector's input, in image coordinates
    valid: Window  # the output with a complete receptive field, in tile coordinates
    target: Window  # the destination of `valid`, in image coordinates


def compute_tiles(shape: tuple[int, ...], reach: int | None, alignment: int = 1) -> list[Tile]:
    """Return the tiles of an image, or a single tile if the image is small.

    Args:
        shape: The image's (height, width).
        reach: The radius of the receptive field in pixels, or None to disable tiling.
        alignment: Tiles start at multiples of this.
    """
    if reach is None or max(shape) <= MAX_TILE_SIDE:
        full_window = slice(0, shape[0]), slice(0, shape[1])
        return [Tile(full_window, full_window, full_window)]
    rows, columns = (_split_axis(length, reach, alignment) for length in shape)
    return [Tile(*zip(row, column, strict=True)) for row, column in product(rows, columns)]


def _split_axis(length: int, reach: int, alignment: int) -> list[tuple[slice, slice, slice]]:
    if length <= MAX_TILE_SIDE:
        return [(slice(0, length),) * 3]
    margin = _round_up_to_multiple(reach, alignment)
    # The outer tiles need a margin on one side only, so their valid region is larger.
    inner_length = length - 2 * margin
    tile_count = max(1, math.ceil(inner_length / max(MAX_TILE_SIDE - 2 * margin, 2 * margin)))
    step = _round_up_to_multiple(math.ceil(inner_length / tile_count), alignment)
    cuts = [0, *(cut for k in range(1, tile_count) if (cut := margin + k * step) < length), length]
    spans = []
    for start, stop in pairwise(cuts):
        source_start = max(0, start - margin)
        spans.append(
            (
                slice(source_start, stop + margin),
                slice(start - source_start, stop - source_start),
                slice(start, stop),
            )
        )
    return spans


def _round_up_to_multiple(value: int, multiple: int) -> int:
    return math.ceil(value / multiple) * multiple
