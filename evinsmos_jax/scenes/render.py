"""Renders parts at any time, measured in windows: images with smooth edges, labels and exact flow."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from evinsmos_jax.sampling import bilinear, pixel_positions
from evinsmos_jax.scenes.parts import Parts, Vector, select


class Gloss(NamedTuple):
    """A level band of the backdrop that mirrors what is above it, as water and polished floors do."""

    axis: Array
    band: Vector
    """Its two edges, in pixels below the axis."""
    own_share: Array
    """How much of the band's own brightness is left."""
    mirrored_share: Array


class Scene(NamedTuple):
    """All that a scene's pictures are made from."""

    parts: Parts
    shadow_casters: Parts | None
    lens: Array
    """Radial distortion, for each squared pixel."""
    shadow: Vector
    """From an object to its shadow on the backdrop."""
    shadow_depth: Array
    """Negative for a patch of light."""
    gloss: Gloss | None


def _wave(turns: Array) -> Array:
    """Nearly a sine, at a fraction of its cost."""
    centred = turns - jnp.floor(turns) - 0.5
    return 16 * centred * (jnp.abs(centred) - 0.5)


def _pixels(size: tuple[int, int]) -> Vector:
    positions = pixel_positions(size)
    return positions[..., 0] - (size[1] - 1) / 2, positions[..., 1] - (size[0] - 1) / 2


def _undistort(scene: Scene, pixel: Vector) -> Vector:
    gain = 1 + scene.lens * (pixel[0] ** 2 + pixel[1] ** 2)
    return pixel[0] * gain, pixel[1] * gain


def _origin(part: Parts, point: Vector, time: Array | float) -> Vector:
    """Where the bit of the part that is now at this point was at time 0, from the pivot."""
    x, y = (point[i] - part.pivot[i] - time * part.velocity[i] for i in range(2))
    growth = part.perspective[0] * x + part.perspective[1] * y
    wave = _wave(part.bend_frequency[0] * x + part.bend_frequency[1] * y + part.phase)
    x0, y0 = (
        now - time * (part.per_x[i] * x + part.per_y[i] * y + growth * now + part.bend[i] * wave)
        for i, now in enumerate((x, y))
    )
    return x0, y0


def _locate(part: Parts, point: Vector, time: Array) -> tuple[Vector, Array]:
    """A point in the part's own axes, and roughly how many pixels it lies outside the outline."""
    x, y = _origin(part, point, time)
    along = part.heading[0] * x + part.heading[1] * y - part.offset
    across = part.heading[0] * y - part.heading[1] * x
    u = along + part.wobble * _wave(across * part.wobble_frequency + part.phase)
    v = across + part.wobble * _wave(along * part.wobble_frequency * 0.77 + 2 * part.phase)
    a = u * part.per_length
    girth = part.half_size[1] * (1 + part.taper * jnp.clip(a, -1, 1))
    box = jnp.maximum(jnp.abs(u) - part.half_size[0], jnp.abs(v) - girth)
    # The ellipse's equation over its gradient, both multiplied through by the girth squared.
    excess, slope = (a * a - 1) * girth**2 + v * v, a * part.per_length * girth**2
    ellipse = 0.5 * excess * jax.lax.rsqrt(slope * slope + v * v + 1e-6)
    return (along, across), jnp.where(part.boxiness == 1, box, ellipse + part.boxiness * (box - ellipse))


def _topmost(parts: Parts, point: Vector, time: Array, levels: tuple[float, ...]) -> list[Int[Array, "..."]]:
    """For each level, the frontmost part whose outline is less than that far from the point."""

    def cover(packed: Array, row: tuple[Parts, Array]) -> tuple[Array, None]:
        _, outside = _locate(row[0], point, time)
        # One byte for each level keeps the loop's state in a single array, and its body in a single kernel.
        for i, level in enumerate(levels):
            packed = jnp.where(outside < level, (packed & ~(255 << 8 * i)) | (row[1] << 8 * i), packed)
        return packed, None

    start = jnp.zeros(jnp.broadcast_shapes(point[0].shape, time.shape), jnp.int32)
    packed, _ = jax.lax.scan(cover, start, (parts, jnp.arange(len(parts.label))), unroll=2)
    return [(packed >> 8 * i) & 255 for i in range(len(levels))]


def _paint(part: Parts, local: Vector, time: Array, atlas: Float[Array, "M S S 2"]) -> list[Array]:
    a, b = local[0] * part.ripple_frequency, local[1] * part.ripple_frequency * 0.6
    swirl = _wave(a + 0.4 * _wave(0.43 * b + 0.31 * a)), _wave(b + 0.5 * _wave(0.37 * a - 0.29 * b))
    local = (
        local[0] + time * part.ripple * swirl[0] * swirl[1],
        local[1] + time * part.ripple * swirl[1] * _wave(0.71 * a),
    )
    period = atlas.shape[1] - 1
    u, v = (local[i] * part.texture_scale / period + (1 + 6 * i) * part.phase for i in range(2))
    u, v = (u - jnp.floor(u)) * period, (v - jnp.floor(v)) * period
    patterns = bilinear(atlas.reshape(-1, period + 1, 2), u, v + part.texture * (period + 1))
    linear = [part.colour[c] + sum(part.tints[i][c] * patterns[..., i] for i in range(2)) for c in range(3)]
    return [0.5 + 0.55 * value * jax.lax.rsqrt(value * value + 3) for value in linear]


def images(
    scene: Scene,
    atlas: Float[Array, "M S S 2"],
    size: tuple[int, int],
    times: Float[Array, " T"],
) -> list[Float[Array, "T H W"]]:
    """Red, green and blue, up to 1."""
    point, time = _undistort(scene, _pixels(size)), times[:, None, None]
    light: Array | float = 1.0
    if scene.shadow_casters is not None:
        source = point[0] - scene.shadow[0], point[1] - scene.shadow[1]
        nearest, _ = jax.lax.scan(
            lambda nearest, body: (jnp.minimum(nearest, _locate(body, source, time)[1]), None),
            jnp.full((len(times), *size), 10.0),
            scene.shadow_casters,
            unroll=2,
        )
        light = 1 - scene.shadow_depth * jnp.clip(0.5 - nearest / 4, 0, 1)
    painted = []
    behind, before = (select(scene.parts, index) for index in _topmost(scene.parts, point, time, (-0.6, 0.6)))
    for part in (behind, before):
        local, outside = _locate(part, point, time)
        colour = [value * jnp.where(part.backdrop, light, 1) for value in _paint(part, local, time, atlas)]
        painted.append([*colour, part.backdrop])
    opacity = jnp.clip(0.5 - outside / 1.2, 0, 1)
    *rgb, bare = (
        jnp.clip(back + opacity * (front - back), 0, 1) for back, front in zip(*painted, strict=True)
    )
    if scene.gloss is None:
        return rgb
    return _reflect(rgb, scene.gloss, bare, _origin(behind, point, time)[1] + behind.pivot[1])


def _reflect(rgb: list[Array], gloss: Gloss, bare: Array, first_y: Array) -> list[Float[Array, "T H W"]]:
    """`bare` is the backdrop's share of each pixel. `first_y`, its y at time 0, fixes the band to it."""
    height, below = first_y.shape[1], first_y - gloss.axis
    inside = bare * jnp.clip(below - gloss.band[0], 0, 1) * jnp.clip(gloss.band[1] - below, 0, 1)
    row = jnp.clip(jnp.arange(height)[:, None] - 2 * below, 0, height - 1.001)
    top = row.astype(jnp.int32)

    def shine(channel: Array) -> Array:
        upper, lower = (jnp.take_along_axis(channel, top + i, axis=1, mode="clip") for i in range(2))
        mirrored = upper + (row - top) * (lower - upper)
        return channel + inside * ((gloss.own_share - 1) * channel + gloss.mirrored_share * mirrored)

    return [shine(channel) for channel in rgb]


def truth(
    scene: Scene, size: tuple[int, int], time: Array
) -> tuple[Float[Array, "H W"], Float[Array, "H W 2"]]:
    """Each pixel's label at this time, and its flow over the next window."""
    pixel = _pixels(size)
    point = _undistort(scene, pixel)
    part = select(scene.parts, _topmost(scene.parts, point, time, (0.0,))[0])
    goal = _origin(part, point, time)

    def approach(_: int, end: Vector) -> Vector:
        origin = _origin(part, _undistort(scene, end), time + 1)
        return end[0] + 0.9 * (goal[0] - origin[0]), end[1] + 0.9 * (goal[1] - origin[1])

    end = jax.lax.fori_loop(0, 8, approach, pixel)
    return part.label, jnp.stack([end[0] - pixel[0], end[1] - pixel[1]], axis=-1)
