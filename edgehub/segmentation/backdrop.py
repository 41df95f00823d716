"""Tells objects from what they lie on: the ground with its pockets and shadows, a sheet, or cells' walls."""

from typing import NamedTuple

import cv2
import numpy as np

from edgehub.segmentation.hierarchy import find_boundary_pixel_pairs
from edgehub.segmentation.patches import (
    LARGE,
    PLAIN,
    PLUMP,
    RegionGraph,
    axes,
    fullness,
    misfits,
    weighted_median,
)

# The ground lies along this share of the frame, or fills so little of an ellipse that spans so much.
_FRAME_SHARE, _SPRAWL, _EXTENT = 0.3, 0.55, 0.3
_IRREGULAR = 0.15  # a misfit
_CROWD = 8  # objects
_ONE_SIDED = 0.15  # a hollow's steps down to its neighbours, as a share of those up
_GRID, _REACHES = 48, (5, 15)  # the ground's colour is sampled so often along the picture, and spread so far

# Contrasts with the ground's colour, as shares of those of a patch's neighbours.
_POCKET, _SHADED_HOLE, _GAP = 0.3, 0.55, 0.8
_FAINT = 0.15  # and as a share of the usual contrast in the picture
_SHUT_IN = 0.4  # a gap's borders with objects are at least so long, for each pixel of those with the ground
_OPENING = 0.8  # and those with the ground are at most so strong, beside the others
_CONCAVE = 0.08  # the misfit of a space between round things

_STEP_REACHES = 1, 5  # pixels to each side; a sharp edge has made its whole step within the first
_SOFT = 0.7  # a shadow's sharpness, as a share of the sharpest outline of the thing that casts it
_OUTLINE = 20  # pixels; a shorter outline says little about sharpness
_EXPOSED = 0.2, 0.7  # the share of a shadow's outline that faces the ground
_BIT = 0.02  # a shadow is irregular, or has at most this share of the area of the whole
_DARKEST = 0.45  # of the ground's colour

_THIN, _WALL = 0.4, 0.1  # a wall's width, as a share of the usual one; and its least misfit


class Backdrop(NamedTuple):
    """Each has a truth value for every patch."""

    ground: np.ndarray
    sheet: np.ndarray
    """A large object on which others lie, with their shadows."""
    gaps: np.ndarray
    """These are ground too, unless they complete the form of an object."""
    shadows: np.ndarray
    """The parts of the ground and of the sheet that lie in an object's shadow."""


def find_backdrop(patches: RegionGraph, image: np.ndarray) -> Backdrop:
    """`image` is from `as_channels`."""
    around = _find_surrounding(patches)
    ground, gaps, shadows = _showing(patches, around | _find_between(patches, around), image)
    sheet, is_on_sheet = _find_sheet(patches, ground)
    if sheet.any():
        apart = patches.colours - patches.colours[(patches.areas * ground).argmax()]
        if (
            apart[sheet].sum() > 0
        ):  # beside white paper anything looks like the table, so a hole must match it
            distances = np.linalg.norm(apart, axis=1)
            ground = ground & ~(is_on_sheet & (distances > _FAINT * distances[sheet]))
        paper, gaps, shadows = np.where(is_on_sheet, _showing(patches, sheet, image), (sheet, gaps, shadows))
        islands = patches.islands(~paper)
        sheet = (islands == islands[sheet]) & ~ground
        ground, gaps = (ground | paper) & ~sheet, gaps & ~sheet
    return Backdrop(ground, sheet, gaps, shadows)


def without_leaks(
    basins: RegionGraph, patches: RegionGraph, backdrop: Backdrop
) -> tuple[RegionGraph, Backdrop]:
    """A shadow runs on into a thing of its own grey. So those of its basins that lie deep are set free."""
    is_lit = ((backdrop.ground | backdrop.sheet) & ~backdrop.shadows)[patches.basin_regions]
    is_deep = backdrop.shadows[patches.basin_regions] & (basins.along(1, is_lit)[1] == 0)
    if not is_deep.any():
        return patches, backdrop
    keys = np.where(is_deep, patches.region_count + basins.basin_regions, patches.basin_regions)
    _, firsts, owners = np.unique(keys, return_index=True, return_inverse=True)
    freed = (kind[patches.basin_regions[firsts]] & ~is_deep[firsts] for kind in backdrop)
    return basins.regrouped(owners.astype(np.int32)), Backdrop(*freed)


def _showing(patches: RegionGraph, base: np.ndarray, image: np.ndarray) -> tuple[np.ndarray, ...]:
    """Where the surface of the `base` patches shows, where it may, and where it lies in shadow."""
    if not base.any():
        return base, base, base
    behind = _colours_behind(patches, base, image)
    lit = base | _find_pockets(patches, base, behind)
    shadows = _find_shadows(patches, lit, behind, image)
    return lit | shadows, _find_gaps(patches, lit, behind), shadows


def find_walls(patches: RegionGraph) -> np.ndarray:
    """The thin, irregular patches between cells that fill the picture, and scraps of the same colour."""
    widths, misfit = patches.areas / np.maximum(patches.perimeters, 1), misfits(patches.sums)
    is_thin = widths < _THIN * weighted_median(widths, patches.areas)
    is_wall = is_thin & (misfit > _WALL)
    if not is_wall.any():
        return is_wall
    to_walls, to_cells = (
        np.linalg.norm(patches.colours - np.average(patches.colours, 0, patches.areas * kind), axis=1)
        for kind in (is_wall, ~is_wall)
    )
    return is_thin & (misfit > PLAIN) & (to_walls < to_cells)


def _find_surrounding(patches: RegionGraph) -> np.ndarray:
    """Which patch, if any, lies around the others: along much of the frame, or sprawling between them."""
    long, short = axes(patches.sums)
    extents = np.pi * long * short / patches.basins.size
    sprawls = (fullness(patches.sums) < _SPRAWL) & (extents > _EXTENT)
    is_around = (patches.frames > _FRAME_SHARE) | sprawls
    return is_around & (np.arange(patches.region_count) == (extents * is_around).argmax())


def _find_between(patches: RegionGraph, is_around: np.ndarray) -> np.ndarray:
    """The ground that a crowd cuts up: irregular hollows between plump peaks of light, or of darkness."""
    misfit, sides, greys = misfits(patches.sums), patches.sides(), patches.colours.sum(1)
    steps = greys[sides.other] - greys[sides.own]
    up, down = (patches.along(np.maximum(sign * steps, 0))[0] for sign in (1, -1))
    darkest, lightest = down < _ONE_SIDED * up, up < _ONE_SIDED * down
    for hollows, peaks in (darkest, lightest), (lightest, darkest):
        if peaks.sum() >= _CROWD and hollows.any() and hollows[is_around].all():
            of_hollows, of_peaks = (
                weighted_median(misfit[kind], patches.areas[kind]) for kind in (hollows, peaks)
            )
            if of_peaks < PLAIN and of_hollows > PLUMP:
                return (
                    hollows & (misfit > PLUMP) & (patches.along(1, peaks)[1] > _SHUT_IN * patches.perimeters)
                )
    return np.zeros_like(is_around)


def _find_sheet(patches: RegionGraph, is_ground: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which patch, if any, is large, about rectangular, and encloses others; and which those are."""
    areas = patches.areas * ~is_ground
    is_sheet = np.arange(patches.region_count) == areas.argmax()
    if areas.max() > LARGE * patches.basins.size:
        islands = patches.islands(is_sheet)
        is_on = (np.bincount(islands, patches.frames) == 0)[islands] & ~is_sheet
        if is_on.any() and PLAIN < misfits(patches.sums[is_on | is_sheet].sum(0, keepdims=True)) < _IRREGULAR:
            return is_sheet, is_on
    return np.zeros_like(is_sheet), np.zeros_like(is_sheet)


def _colours_behind(patches: RegionGraph, is_ground: np.ndarray, image: np.ndarray) -> np.ndarray:
    """The colour that the ground would have at each patch, under the light there."""
    step = max(1, max(image.shape[:2]) // _GRID)
    known = is_ground[patches.basin_regions[patches.basins[::step, ::step]]][..., None].astype(np.float32)
    samples = np.dstack([known * image[::step, ::step], known])
    x, y = (patches.centres // step).astype(int).T
    near = 1e-6 * np.append(
        np.average(patches.colours, 0, patches.areas * is_ground), 1
    )  # far from all ground, its mean colour
    for side in _REACHES:
        near = near + cv2.blur(cv2.blur(samples, (side, side)), (side, side))[y, x] / side**2
    return near[:, :-1] / near[:, -1:]


def _find_pockets(patches: RegionGraph, is_ground: np.ndarray, behind: np.ndarray) -> np.ndarray:
    """The patches that have the ground's colour, where their neighbours or most others do not."""
    contrasts = np.linalg.norm(patches.colours - behind, axis=1) * ~is_ground
    around = patches.along(contrasts[patches.sides().other])[0]
    usual = weighted_median(contrasts[~is_ground], patches.areas[~is_ground])
    is_hole = (misfits(patches.sums) < PLAIN) & (patches.along(1, is_ground)[1] == 0)
    share = np.where(is_hole & _is_shaded(patches, behind), _SHADED_HOLE, _POCKET)
    return contrasts < np.maximum(share * around, _FAINT * usual)


def _is_shaded(patches: RegionGraph, behind: np.ndarray) -> np.ndarray:
    return ((patches.colours < behind) & (patches.colours > _DARKEST * behind)).all(1)


def _find_gaps(patches: RegionGraph, is_ground: np.ndarray, behind: np.ndarray) -> np.ndarray:
    """Spaces between objects, whose glow or shade gives them some of the objects' colour."""
    contrasts, sides = np.linalg.norm(patches.colours - behind, axis=1), patches.sides()
    around, inner = patches.along(contrasts[sides.other], ~is_ground)
    opening, outer = patches.along(sides.strengths, is_ground)
    is_open = opening < _OPENING * patches.along(sides.strengths, ~is_ground)[0]
    is_space = np.where(outer > 0, is_open, misfits(patches.sums) > _CONCAVE)
    return is_space & (contrasts < _GAP * around) & (inner > _SHUT_IN * outer)


def _find_shadows(
    patches: RegionGraph, is_ground: np.ndarray, behind: np.ndarray, image: np.ndarray
) -> np.ndarray:
    """Dim bands that fade into the ground, along an object whose own outline is sharp."""
    islands, exposed = patches.islands(is_ground), patches.along(1, is_ground)[1]
    is_bit = patches.areas < _BIT * np.bincount(islands, patches.areas)[islands]
    is_shade = _is_shaded(patches, behind) & ~is_ground
    is_shade &= is_bit | (misfits(patches.sums) > _IRREGULAR)
    is_shade &= np.digitize(exposed / np.maximum(patches.perimeters, 1), _EXPOSED) == 1
    if not is_shade.any():
        return is_shade
    sharpness, sharpest = _sharpness(patches, is_ground, image), np.zeros(patches.region_count)
    np.maximum.at(sharpest, islands, sharpness * (exposed > _OUTLINE))
    return is_shade & (sharpness < _SOFT * sharpest[islands])


def _sharpness(patches: RegionGraph, is_ground: np.ndarray, image: np.ndarray) -> np.ndarray:
    """What share of its step to the ground each patch makes right at its outline."""
    labels = patches.paint_regions(np.where(is_ground, -1, np.arange(patches.region_count, dtype=np.int32)))
    here, there = find_boundary_pixel_pairs(labels)
    flat, pixels = labels.ravel(), image.reshape(labels.size, -1)
    is_outer = (flat[here] < 0) | (flat[there] < 0)
    here, there = here[is_outer], there[is_outer]
    steps = []
    for reach in _STEP_REACHES:
        after, before = (
            pixels.take(index, 0, mode="clip").sum(1, dtype=float)
            for index in (there + reach * (there - here), here - reach * (there - here))
        )
        steps.append(np.abs(after - before))
    own = np.maximum(flat[here], flat[there])
    near, far = (np.bincount(own, step, patches.region_count) for step in (steps[0], np.maximum(*steps)))
    return near / np.maximum(far, 1)
