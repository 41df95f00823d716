"""The 3-D layout of a `town` scene: buildings, vehicles, trees and poles, as polygons in drawing order.

Coordinates are metres: x to the right, y upward and z away from the camera, which is above the origin.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_UP = np.array([0.0, 1.0, 0.0])
_AMBIENT_LIGHT = 0.6  # the illumination of a face that the sun does not reach
_HALF_WIDTH_PER_DEPTH = 0.6  # objects are laid out slightly beyond the field of view
_NEAR_M, _FAR_M = 4.0, 2000.0


class Surface(NamedTuple):
    """A planar polygon of one material, or a shadow on the surfaces that were drawn before it."""

    vertices: np.ndarray
    """(N, 3)."""
    colour: np.ndarray | None
    """RGB in [0, 1]. None for a shadow."""
    roughness: float = 0.0
    """The standard deviation of its fine texture, as a fraction of its colour."""


class _Plane(NamedTuple):
    """A 2-D coordinate system in the scene."""

    origin: np.ndarray
    u_axis: np.ndarray
    v_axis: np.ndarray

    def map_points(self, points: np.ndarray | list) -> np.ndarray:
        return self.origin + np.asarray(points) @ np.stack([self.u_axis, self.v_axis])

    def map_rectangle(self, u: float, v: float, width: float, height: float) -> np.ndarray:
        return self.map_points([(u, v), (u + width, v), (u + width, v + height), (u, v + height)])

    def map_disc(self, u: float, v: float, radii: float | np.ndarray) -> np.ndarray:
        """Return a polygon around (u, v), with one radius or a radius for each vertex."""
        angles = np.linspace(0, 2 * np.pi, np.size(radii) if np.ndim(radii) else 32, endpoint=False)
        return self.map_points(np.column_stack([u + radii * np.cos(angles), v + radii * np.sin(angles)]))


class _Face(NamedTuple):
    plane: _Plane
    width: float
    colour: np.ndarray


class TownLayout:
    """Draws one random scene.

    Attributes:
        camera: The camera's position.
    """

    def __init__(self, rng: np.random.RandomState) -> None:
        self._rng = rng
        self.camera = np.array([0, rng.uniform(2.5, 4), 0])
        azimuth = rng.choice([-1, 1]) * rng.uniform(0.7, 1.7)
        self._to_sun = np.array([math.sin(azimuth), rng.uniform(0.9, 1.6), -math.cos(azimuth)])
        self._ground_shadows: list[Surface] = []

    def generate_surfaces(self) -> list[Surface]:
        """Return the scene's polygons from back to front, for the painter's algorithm."""
        rng = self._rng
        ground = list(self._generate_ground())
        objects: list[Surface] = []
        for depth in (rng.uniform(38, 44), rng.uniform(22, 27)):
            for x in self._draw_positions(depth, spacing=12):
                objects += self._generate_building(x, depth)
        for depth in (16.0, 12.5, 9.5):
            for x in self._draw_positions(depth, spacing=5.5):
                generators = self._generate_vehicle, self._generate_tree, self._generate_sign
                objects += generators[rng.choice(3, p=(0.45, 0.2, 0.35))](x, depth)
        return [*ground, *self._ground_shadows, *objects]

    def _draw_positions(self, depth: float, spacing: float) -> list[float]:
        """Return the x coordinates of a row of objects, outermost first, as the inner ones occlude them."""
        half_width = _HALF_WIDTH_PER_DEPTH * depth
        positions = np.arange(-half_width + self._rng.uniform(0, spacing / 2), half_width, spacing)
        return sorted(positions[self._rng.random(len(positions)) < 0.75], key=abs, reverse=True)

    def _draw_colour(self, saturation: float = 0.15) -> np.ndarray:
        return (self._rng.uniform(0.25, 0.85) * (1 + saturation * self._rng.uniform(-1, 1, 3))).clip(0, 1)

    def _draw_contrasting_colour(self, colour: np.ndarray) -> np.ndarray:
        """Return a lighter or darker variant of `colour`. The contrast is log-uniform, so many are faint."""
        difference = math.exp(self._rng.uniform(math.log(0.06), math.log(0.35)))
        sign = 1 if colour.mean() < self._rng.uniform(0.4, 0.6) else -1
        return (colour + sign * difference + self._rng.uniform(-0.02, 0.02, 3)).clip(0.02, 1)

    def _draw_plane(self, x: float, depth: float, max_yaw: float) -> _Plane:
        """Return a vertical plane that stands on the ground and roughly faces the camera."""
        yaw = self._rng.uniform(-max_yaw, max_yaw)
        return _Plane(np.array([x, 0, depth]), np.array([math.cos(yaw), 0, math.sin(yaw)]), _UP)

    def _generate_ground(self) -> Iterator[Surface]:
        rng, colour = self._rng, 0.75 * self._draw_colour(0.06)
        plane = _Plane(np.zeros(3), np.array([1.0, 0, 0]), np.array([0, 0, 1.0]))
        yield Surface(plane.map_rectangle(-_FAR_M, 1, 2 * _FAR_M, _FAR_M), colour, rng.uniform(0.04, 0.1))
        plane = plane._replace(v_axis=np.array([rng.uniform(-0.5, 0.5), 0, 1]))
        paint, pitch = self._draw_contrasting_colour(colour), rng.uniform(0.5, 0.8)
        left, column_count = rng.uniform(-7, -2), rng.randint(10, 20)
        for column, row in np.ndindex(column_count, 7):  # paving slabs, in a chequered pattern
            if (column + row) % 2:
                slab = plane.map_rectangle(left + column * pitch, _NEAR_M + 1.3 * row, pitch, 1.3)
                yield Surface(slab, paint * rng.uniform(0.95, 1.05), 0.04)

    def _cast_shadow(self, vertices: np.ndarray) -> None:
        projected = vertices - vertices[:, 1:2] / self._to_sun[1] * self._to_sun
        projected[:, 2] = projected[:, 2].clip(_NEAR_M)
        self._ground_shadows.append(Surface(projected, None))

    def _build_box(
        self, front: _Plane, size: tuple[float, float, float], colour: np.ndarray, roughness: float
    ) -> tuple[list[Surface], list[_Face]]:
        """Return the visible surfaces of a box of (width, height, length), and its visible vertical faces."""
        width, height, length = size
        backward = np.cross(front.u_axis, _UP)
        plane = front._replace(origin=front.origin - front.u_axis * width / 2)
        surfaces, faces = [], []
        if (top := plane.origin + height * _UP)[1] < self.camera[1]:
            roof = _Plane(top, plane.u_axis, backward).map_rectangle(0, 0, width, length)
            surfaces.append(Surface(roof, (1.15 * colour).clip(0, 1), roughness))
        for side in (width, length, width, length):
            normal, vertices = np.cross(_UP, plane.u_axis), plane.map_rectangle(0, 0, side, height)
            self._cast_shadow(vertices)
            if normal @ (self.camera - plane.origin) > 0:
                lit = colour * (_AMBIENT_LIGHT + (1 - _AMBIENT_LIGHT) * max(0, normal @ self._to_sun))
                surfaces.append(Surface(vertices, lit, roughness))
                faces.append(_Face(plane, side, lit))
            plane = _Plane(plane.origin + side * plane.u_axis, -normal, _UP)
        return surfaces, faces

    def _is_frontal(self, face: _Face) -> bool:
        """Return whether a face is seen squarely enough for its details to be resolved."""
        view = self.camera - face.plane.origin
        return bool(np.cross(_UP, face.plane.u_axis) @ view > 0.45 * np.linalg.norm(view))

    def _generate_building(self, x: float, depth: float) -> Iterator[Surface]:
        rng = self._rng
        height, roughness = depth * rng.uniform(0.25, 0.5), rng.uniform(0.02, 0.07)
        size = rng.uniform(7, 11), height, rng.uniform(5, 8)
        surfaces, faces = self._build_box(
            self._draw_plane(x, depth, 0.6), size, self._draw_colour(), roughness
        )
        yield from surfaces
        storey, bay = depth * rng.uniform(0.06, 0.1), depth * rng.uniform(0.05, 0.09)
        pane_count, has_bands = rng.randint(1, 3), rng.random() < 0.5
        for face in filter(self._is_frontal, faces):
            trim, glass = (self._draw_contrasting_colour(face.colour) for _ in range(2))
            bay_count = max(1, int(face.width / bay))
            pitch = face.width / bay_count
            for v in np.arange(0, height - storey, storey):
                if has_bands:
                    yield Surface(face.plane.map_rectangle(0, v, face.width, 0.16 * storey), trim, roughness)
                for column, pane in np.ndindex(bay_count, pane_count):
                    u, width = (column + 0.15 + 0.8 * pane / pane_count) * pitch, 0.6 * pitch / pane_count
                    window = face.plane.map_rectangle(u, v + 0.35 * storey, width, 0.48 * storey)
                    yield Surface(window, glass * rng.uniform(0.9, 1.05), 0.02)
            if rng.random() < 0.4:  # the shadow of a neighbouring building
                left, right = height * rng.uniform(0.1, 0.8, 2)
                corners = [(0, 0), (face.width, 0), (face.width, right), (0, left)]
                yield Surface(face.plane.map_points(corners), None)

    def _generate_vehicle(self, x: float, depth: float) -> Iterator[Surface]:
        rng = self._rng
        plane, colour = self._draw_plane(x, depth, 0.5), self._draw_colour(0.5)
        length, height = rng.uniform(2.8, 4), rng.uniform(1.3, 1.9)
        raised = plane._replace(origin=plane.origin + 0.25 * _UP)
        surfaces, faces = self._build_box(raised, (length, height, 1.4), colour, 0.01)
        yield from surfaces
        for face in filter(self._is_frontal, faces):
            window_count = round(face.width / 0.9)
            pitch, stripe = face.width / window_count, self._draw_contrasting_colour(face.colour)
            yield Surface(face.plane.map_rectangle(0, 0.3 * height, face.width, 0.13), stripe)
            for index in range(window_count):
                window = face.plane.map_rectangle(
                    (index + 0.1) * pitch, 0.55 * height, 0.8 * pitch, height / 3
                )
                yield Surface(window, 0.3 * face.colour + rng.uniform(0, 0.08), 0.03)
        for u in (-0.3 * length, 0.3 * length):
            yield Surface(plane.map_disc(u, 0.35, 0.35), np.full(3, 0.09), 0.05)
            yield Surface(plane.map_disc(u, 0.35, 0.19), self._draw_colour(0))

    def _generate_tree(self, x: float, depth: float) -> Iterator[Surface]:
        rng = self._rng
        plane, height, radius = self._draw_plane(x, depth, 0.3), rng.uniform(2.5, 4), rng.uniform(1, 1.7)
        angles, harmonics = np.linspace(0, 2 * np.pi, 128, endpoint=False)[:, None], np.arange(2, 20)
        lobes = np.sin(harmonics * angles + rng.uniform(0, 2 * np.pi, len(harmonics))) @ (0.12 / harmonics)
        bark, leaves = np.outer(rng.uniform(0.6, 1.2, 2), (1, 1, 1)) * [(0.3, 0.23, 0.17), (0.25, 0.36, 0.16)]
        for surface in (
            Surface(plane.map_rectangle(-0.13, 0, 0.26, height), bark, 0.12),
            Surface(plane.map_disc(0, height, radius * (1 + lobes)), leaves, rng.uniform(0.12, 0.24)),
        ):
            self._cast_shadow(surface.vertices)
            yield surface

    def _generate_sign(self, x: float, depth: float) -> Iterator[Surface]:
        rng = self._rng
        plane, colour = self._draw_plane(x, depth, 0.5), self._draw_colour(0.6)
        height, radius = rng.uniform(2, 4), depth * rng.uniform(0.035, 0.06)
        pole, disc = plane.map_rectangle(-0.07, 0, 0.14, height), plane.map_disc(0, height, radius)
        for surface in (Surface(pole, self._draw_colour(0.05)), Surface(disc, colour)):
            self._cast_shadow(surface.vertices)
            yield surface
        symbol = plane.map_disc(0, height, np.full(rng.randint(3, 7), 0.65 * radius))
        yield Surface(symbol, self._draw_contrasting_colour(colour))
