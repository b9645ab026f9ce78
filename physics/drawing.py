"""Pictures of terrains, and animations of walkers. Both show inline in a notebook."""

import base64
import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageDraw

from physics.packing import pack
from physics.race import simulate
from physics.terrains import Terrain, as_terrain
from physics.walkers import WalkerArrays, read_walker

SKY, ROCK, INK, MUSCLE, LINK = "#ffffff", "#ddd7c6", "#1d232b", "#d1453b", "#8a94a0"
FRAMES_PER_SECOND, MAX_FRAMES = 20, 600
SUPERSAMPLING = 2  # Drawn this many times too large, then scaled down.
CLIMB = 2.5  # A view keeps its height unless the walker rises by so many times its size.


class Camera(NamedTuple):
    centres: np.ndarray  # [frames], the x in the middle of the view
    bottoms: np.ndarray  # [frames], the y on which the walker stands
    span: float  # The height that shows the walker whole, in a view twice as wide.


class Animation:
    """An animated GIF from `animate`, which a notebook plays inline.

    Attributes:
        gif: The bytes of the GIF file.
    """

    def __init__(self, gif: bytes) -> None:
        self.gif = gif

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the GIF to a file.

        Raises:
            ValueError: If `path` does not end in `.gif`.
        """
        if Path(path).suffix.lower() != ".gif":
            raise ValueError(f"an animation is a GIF, so its name must end in .gif: {path}")
        Path(path).write_bytes(self.gif)

    def _repr_html_(self) -> str:
        return (
            f'<img alt="A race" src="data:image/gif;base64,{base64.b64encode(self.gif).decode()}">'
        )


def picture(
    subject: Terrain | str | Mapping[str, Any],
    size: tuple[int, int] = (640, 240),
    width: float = 120.0,
) -> Image.Image:
    """Draws a walker as it stands on flat ground, or a terrain around the starting point.

    Args:
        subject: A walker, or a `Terrain` or its name.
        size: The image's width and height, in pixels.
        width: How much of a terrain is shown from left to right, in the walker's units.

    Returns:
        A Pillow image. Muscles are red, and passive links are grey.

    Raises:
        ValueError: If the walker is malformed, the name is unknown, or the terrain is a stack.
    """
    if not isinstance(subject, Terrain | str):
        return _draw_walker(read_walker(subject), size)
    terrain = as_terrain(subject)
    floor, _ = profiles(terrain, -width / 2, width / 2, np.inf)
    canvas = _Canvas(size, size[0] / width, 0, floor[:, 1].min())
    canvas.terrain(terrain)
    return canvas.finish()


def _draw_walker(body: WalkerArrays, size: tuple[int, int]) -> Image.Image:
    """As it was drawn, standing on flat ground."""
    low, high = body.joints.min(axis=0), body.joints.max(axis=0)
    scale = 0.76 * min(np.divide(size, np.maximum(high - low, 12)))
    canvas = _Canvas(size, scale, 0, 0)
    canvas.terrain(as_terrain("flat"))
    canvas.walker(body.joints - [(low[0] + high[0]) / 2, low[1]], body.ends, body.amplitude != 0)
    return canvas.finish()


def animate(
    walker: Mapping[str, Any],
    terrain: Terrain | str,
    seconds: float = 10.0,
    *,
    size: tuple[int, int] = (480, 240),
    **options: Any,
) -> Animation:
    """Races one walker, and animates the race with a view that follows it.

    Args:
        walker: A dict, as `Walker` describes it.
        terrain: A `Terrain` or its name.
        seconds: The length of the race, in simulated seconds.
        size: The animation's width and height, in pixels.
        **options: Further keywords of `simulate`, such as `constants`.

    Returns:
        An animation in real time, of at most 601 frames. A notebook plays it, and its `save(path)`
        writes a GIF.

    Raises:
        ValueError: If the walker or the terrain is malformed, or the race diverges.
    """
    batch, body, terrain = pack([walker]), read_walker(walker), as_terrain(terrain)
    race = simulate(batch, terrain, seconds, record=True, **options)
    path = np.asarray(race.trajectory)[0, :, : len(body.joints)]
    if not np.isfinite(path).all():
        raise ValueError("the race diverged; raise steps_per_second")
    count = min(round(seconds * FRAMES_PER_SECOND), MAX_FRAMES) + 1
    path = path[np.linspace(0, len(path) - 1, count).round().astype(int)]
    camera, frames = follow(path, body.ends), []
    for joints, centre, bottom in zip(path, camera.centres, camera.bottoms, strict=True):
        canvas = _Canvas(size, 0.8 * min(size[1], size[0] / 2) / camera.span, centre, bottom)
        canvas.terrain(terrain)
        canvas.walker(joints, body.ends, body.amplitude != 0)
        frames.append(canvas.finish().quantize(16))
    gif, milliseconds = io.BytesIO(), 1000 * max(seconds / max(count - 1, 1), 1 / FRAMES_PER_SECOND)
    frames[0].save(
        gif, "GIF", save_all=True, append_images=frames[1:], duration=milliseconds, loop=0
    )
    return Animation(gif.getvalue())


def follow(path: np.ndarray, ends: np.ndarray) -> Camera:
    """Frame a [frames, joints, 2] path. Of a walker in pieces, follow the one that scores most."""
    piece = np.arange(path.shape[1])
    for first, second in ends:
        piece[piece == piece[second]] = piece[first]
    travel = np.bincount(piece, weights=path[-1, :, 0] - path[0, :, 0])
    x, y = path[:, piece == piece[np.abs(travel[piece]).argmax()]].astype(float).transpose(2, 0, 1)
    centres, lowest = x.mean(axis=1), y.min(axis=1)
    size = max(np.ptp(y, axis=1).max(), np.abs(x - centres[:, None]).max(), 8)
    bottoms = np.full(len(y), y.min())
    if np.ptp(y) > CLIMB * size:  # The view climbs with it, smoothly.
        half = len(y) // 40
        bottoms = sliding_window_view(np.pad(lowest, half, "edge"), 2 * half + 1).min(axis=1)
        bottoms = sliding_window_view(np.pad(bottoms, half, "edge"), 2 * half + 1).mean(axis=1)
    return Camera(centres, bottoms, float(max((y - bottoms[:, None]).max(), size)))


def profiles(
    terrain: Terrain, left: float, right: float, sky: float
) -> tuple[np.ndarray, np.ndarray]:
    """The floor and ceiling between two x, each as [points, 2]. No ceiling is drawn above `sky`."""
    if len(terrain.period) != 1:
        raise ValueError(f"one terrain can be drawn, not a stack of {len(terrain.period)}")
    table, period = np.asarray(terrain.table[0], float), float(terrain.period[0])
    if period:
        repeats = np.arange(np.floor(left / period) - 1, np.ceil(right / period) + 2)
        table = np.concatenate([table + repeat * period * (np.arange(6) < 2) for repeat in repeats])
    table = np.unique(table[(table[:, 1] > left) & (table[:, 0] < right)], axis=0)
    x = table[:, :2].clip(left, right)
    floor, ceiling = (table[:, [c]] + table[:, [c + 1]] * (x - table[:, :1]) for c in (2, 4))
    return np.dstack([x, floor]).reshape(-1, 2), np.dstack([x, ceiling.clip(max=sky)]).reshape(
        -1, 2
    )


class _Canvas:
    def __init__(self, size: tuple[int, int], scale: float, centre: float, bottom: float) -> None:
        self._image = Image.new("RGB", (size[0] * SUPERSAMPLING, size[1] * SUPERSAMPLING), SKY)
        self._pen, self._scale = ImageDraw.Draw(self._image), scale * SUPERSAMPLING
        half, height = size[0] / scale / 2, size[1] / scale
        self._left, self._right, self._top = centre - half, centre + half, bottom + 0.86 * height

    def _pixels(self, points: np.ndarray) -> Sequence[tuple[float, float]]:
        return [((x - self._left) * self._scale, (self._top - y) * self._scale) for x, y in points]

    def terrain(self, terrain: Terrain) -> None:
        width, height = self._image.size
        floor, ceiling = profiles(terrain, self._left, self._right, self._top + 5 / self._scale)
        for line, edge in ((floor, height), (ceiling, -5)):
            self._pen.polygon([(0, edge), *self._pixels(line), (width, edge)], fill=ROCK)
        gap = 10 * 2 ** max(0, int(np.ceil(np.log2(8 / self._scale))))
        for mark in range(int(self._left // gap) * gap, int(self._right) + 1, gap):
            x = (mark - self._left) * self._scale
            self._pen.text(
                (x, height - 8), str(mark), fill=INK, anchor="ms", font_size=11 * SUPERSAMPLING
            )

    def walker(self, joints: np.ndarray, ends: np.ndarray, is_muscle: np.ndarray) -> None:
        points = self._pixels(joints)
        for (first, second), active in zip(ends, is_muscle, strict=True):
            self._pen.line(
                [points[first], points[second]], MUSCLE if active else LINK, 2 * SUPERSAMPLING
            )
        for point in points:
            self._pen.circle(point, 3 * SUPERSAMPLING, fill=INK)

    def finish(self) -> Image.Image:
        return self._image.reduce(SUPERSAMPLING)
