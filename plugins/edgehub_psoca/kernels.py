"""Compiled loops that evaluate the Dice similarity coefficient (DSC) of many rules on many images.

For each block of pixels, lookup tables store the summed differences for every subset of four neighbours, so
that phi costs six lookups for any rule. The kernels share these arguments:

- `pixels`: uint8 of shape (2, N). Row 0 has the padded, flattened images; row 1 has each pixel's class.
- `spans`: for each image, its start and stop index, its row stride, and its number of annotated pixels.
- `offsets`: the (row, column) offset of each neighbour, in the order of the rule's bits from bit 1.
"""

import numpy as np

from edgehub.toolkit import compiled, inlined

PADDING, BACKGROUND, EDGE = 0, 1, 2
BLOCK_PIXELS = 512


@inlined
def _fill_lookup_tables(
    tables: np.ndarray, pixels: np.ndarray, block_start: int, stride: int, offsets: np.ndarray
) -> None:
    centre = pixels[0, block_start : block_start + BLOCK_PIXELS]
    classes = pixels[1, block_start : block_start + BLOCK_PIXELS]
    for index in range(len(offsets)):
        table, bit = tables[index >> 2], 1 << (index & 3)
        neighbour = pixels[0, block_start + offsets[index, 0] * stride + offsets[index, 1] :]
        differences = table[bit]
        for i in range(BLOCK_PIXELS):
            difference = np.uint8(max(centre[i], neighbour[i]) - min(centre[i], neighbour[i]))
            differences[i] = difference if classes[i] != PADDING else np.uint8(0)
        for subset in range(1, bit):
            subset_sums, extended_sums = table[subset], table[bit + subset]
            for i in range(BLOCK_PIXELS):
                extended_sums[i] = subset_sums[i] + differences[i]


@inlined
def _look_up_phi(tables: np.ndarray, rule: int, i: int) -> np.int16:
    return np.int16(
        tables[0, rule >> 1 & 15, i] + tables[1, rule >> 5 & 15, i] + tables[2, rule >> 9 & 15, i]
        + tables[3, rule >> 13 & 15, i] + tables[4, rule >> 17 & 15, i] + tables[5, rule >> 21 & 15, i]
    )  # fmt: skip


@inlined
def _compute_dsc(true_positives: int, predicted_count: int, annotated_count: int) -> float:
    total_count = predicted_count + annotated_count
    return 2 * true_positives / total_count if total_count else 1.0


@compiled
def sum_dsc(
    pixels: np.ndarray, spans: np.ndarray, offsets: np.ndarray, rules: np.ndarray, thresholds: np.ndarray
) -> np.ndarray:
    """Return, for each k, the DSC of `rules[k]` at the phi threshold `thresholds[k]`, summed over images."""
    tables = np.zeros((6, 16, BLOCK_PIXELS), np.int16)
    dsc_sums = np.zeros(len(rules))
    for start, stop, stride, annotated_count in spans:
        counts = np.zeros((len(rules), 2), np.int64)
        for block_start in range(start, stop, BLOCK_PIXELS):
            _fill_lookup_tables(tables, pixels, block_start, stride, offsets)
            classes = pixels[1, block_start : block_start + BLOCK_PIXELS]
            _accumulate_counts(tables, classes, rules, thresholds, counts)
        for k in range(len(rules)):
            dsc_sums[k] += _compute_dsc(counts[k, 1], counts[k, 0], annotated_count)
    return dsc_sums


@inlined
def _accumulate_counts(
    tables: np.ndarray, classes: np.ndarray, rules: np.ndarray, thresholds: np.ndarray, counts: np.ndarray
) -> None:
    """Add each rule's predicted edge pixels and true positives in one block to its row of `counts`."""
    for k in range(len(rules)):
        rule, threshold = rules[k], np.int16(thresholds[k])
        predicted_count = true_positives = np.int16(0)
        for i in range(BLOCK_PIXELS):
            is_predicted = _look_up_phi(tables, rule, i) > threshold
            predicted_count = np.int16(predicted_count + is_predicted)
            true_positives = np.int16(true_positives + (is_predicted & (classes[i] == EDGE)))
        counts[k, 0] += predicted_count
        counts[k, 1] += true_positives


@compiled
def sum_dsc_exhaustively(pixels: np.ndarray, spans: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the DSC of every rule of radius 1, summed over images, indexed by [rule // 2, threshold]."""
    tables = np.zeros((2, 16, BLOCK_PIXELS), np.int16)
    dsc_sums = np.zeros((256, 8 * 255 + 1))
    histograms = np.zeros((*dsc_sums.shape, 2), np.int32)
    for start, stop, stride, annotated_count in spans:
        for block_start in range(start, stop, BLOCK_PIXELS):
            _fill_lookup_tables(tables, pixels, block_start, stride, offsets)
            _accumulate_histograms(tables, pixels[1, block_start : block_start + BLOCK_PIXELS], histograms)
        for k in range(len(dsc_sums)):
            predicted_count = true_positives = 0
            for threshold in range(dsc_sums.shape[1] - 1, -1, -1):
                if predicted_count or not annotated_count:
                    dsc_sums[k, threshold] += _compute_dsc(true_positives, predicted_count, annotated_count)
                true_positives += histograms[k, threshold, 1]
                predicted_count += histograms[k, threshold, 0] + histograms[k, threshold, 1]
                histograms[k, threshold, 0] = histograms[k, threshold, 1] = 0
    return dsc_sums


@inlined
def _accumulate_histograms(tables: np.ndarray, classes: np.ndarray, histograms: np.ndarray) -> None:
    """Add one block to `histograms`, which is indexed by [rule // 2, phi, is annotated]."""
    for k in range(len(histograms)):
        low_sums, high_sums, histogram = tables[0, k & 15], tables[1, k >> 4], histograms[k]
        for i in range(BLOCK_PIXELS):
            histogram[np.uint16(low_sums[i] + high_sums[i]), np.uint8(classes[i] == EDGE)] += 1
