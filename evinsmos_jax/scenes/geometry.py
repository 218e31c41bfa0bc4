"""Draws a scene: a camera's motion, a backdrop, and objects of which some move by themselves.

Points and vectors are complex numbers, x + iy, in pixels from the image's centre. Which objects move is drawn
apart from their shape, place and texture, so that no single image tells.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Complex, Float

from evinsmos_jax.scenes import hard_cases as hard
from evinsmos_jax.scenes.kinds import MARGIN_SHARE, SceneKind
from evinsmos_jax.scenes.randomness import RandomPool

BACKDROP_LAYERS = 2  # A wall and the ground.


class Camera(NamedTuple):
    """A still point moves by `turning`, plus `parallax` times its nearness, which is its inverse depth."""

    pan: Array
    twist: Array
    """Zoom and roll."""
    slide: Array
    advance: Array

    def turning(self, point: Array) -> Array:
        return self.pan + self.twist * point

    def parallax(self, point: Array) -> Array:
        return self.slide + self.advance * point


class Layers(NamedTuple):
    """The backdrop's layers, then the objects from far to near."""

    pivot: Complex[Array, " N"]
    radius: Float[Array, " N"]
    """Zero for an object that is absent."""
    heading: Complex[Array, " N"]
    nearness: Float[Array, " N"]
    slope: Complex[Array, " N"]
    """The gradient of nearness."""
    velocity: Complex[Array, " N"]
    moves: Bool[Array, " N"]


def dot(a: Array, b: Array) -> Array:
    return a.real * b.real + a.imag * b.imag


def _direction(random: RandomPool, shape: tuple[int, ...] = ()) -> Array:
    """Any direction, but most often nearly level."""
    level = random.spread(0.4, shape) + jnp.pi * random.chance(0.5, shape)
    return jnp.exp(1j * jnp.where(random.chance(0.5, shape), level, random.angle(shape)))


def draw_camera(random: RandomPool, kind: SceneKind, pace: Array, reach: float) -> Camera:
    """A camera that turns, travels, does both or, in wild scenes, stands still."""
    mode = random.uniform() if kind.wild else random.uniform(0.37, 1.0)
    turns, travels = ((mode > 0.23) & (mode < 0.54)) | (mode > 0.74), mode >= 0.54
    turn = pace * turns * jnp.where(travels, random.uniform(0, 0.6), random.uniform(0.2, 1.2))
    travel = pace * travels * random.uniform(0.4, 1.2)
    twist = turn / reach * (random.spread(0.4) + 1j * random.spread(0.4)) * random.uniform()
    forward = random.uniform(-1, 1) * random.uniform() ** 0.5 * random.chance(0.5)
    slide = travel * _direction(random) * (1 - jnp.abs(forward))
    return Camera(turn * _direction(random), twist, slide, travel * forward / reach)


def keep_apart(velocity: Array, still: Array, parallax: Array, margin: Array) -> Array:
    """Pushes a velocity to `margin` from the ray `still + s * parallax`, s >= 0.

    With `still` the backdrop's velocity, that ray holds every still object that could be seen at this place.
    """
    along = jnp.maximum(dot(velocity - still, parallax), 0) / (dot(parallax, parallax) + 1e-12)
    nearest = still + along * parallax
    gap = velocity - nearest
    away = jnp.where(jnp.abs(gap) > 1e-3, gap, 1j * parallax + 1e-9)
    return nearest + away / jnp.abs(away) * jnp.maximum(jnp.abs(gap), margin)


def _line_up(random: RandomPool, present: Array, size: tuple[int, int]) -> tuple[Array, Array]:
    """The pivots and radii of like objects side by side, as in a queue or on a conveyor."""
    radius = min(size) * random.log_uniform(0.04, 0.15) * random.uniform(0.9, 1.1, present.shape)
    middle = size[1] * random.spread(0.25) + 1j * size[0] * random.uniform(-0.35, 0.35)
    step = radius.mean() * random.uniform(1.7, 3.2) * jnp.exp(1j * random.spread(0.5) * random.uniform())
    return middle + step * (jnp.arange(len(present)) - (present.sum() - 1) / 2), radius


def draw_layers(random: RandomPool, kind: SceneKind, size: tuple[int, int]) -> tuple[Camera, Layers]:
    (height, width), each = size, (kind.objects,)
    reach = max(size) / 2
    pace = jnp.sqrt(random.log_uniform(*kind.speed) * random.log_uniform(*kind.speed))
    pace = jnp.where(random.chance(0.5), pace, random.log_uniform(*kind.speed))
    camera = draw_camera(random, kind, pace, reach)
    if kind.hard:
        lot = random.uniform()
        is_tiny, is_close_up = lot < hard.TINY_CHANCE, lot > 1 - hard.CLOSE_UP_CHANCE
        pace = jnp.where(is_tiny, random.log_uniform(*hard.TINY_PACE_PIXELS), pace)
        slow = draw_camera(random, kind, pace * random.uniform(*hard.TINY_CAMERA_SHARE), reach)
        held = camera._replace(slide=pace * random.uniform(0.2, 0.7) * _direction(random))
        camera = jax.tree.map(
            lambda *each: jnp.select([is_tiny, is_close_up], each[:2], each[2]), slow, held, camera
        )

    # The ground meets the wall at a horizon, which may be out of view, and comes nearer below it.
    down = 1j * jnp.exp(1j * jnp.where(random.chance(0.85), random.spread(0.5), random.angle()))
    horizon = down * height * random.uniform(-0.7, 0.7)
    far = random.uniform(0.15, 0.7)
    wall_slope = 1j * down * random.spread(0.6) * far / reach
    ground_slope = wall_slope + down * random.uniform(0.1, 1.0) / height

    def backdrop(point: Array) -> Array:
        return far + jnp.maximum(dot(wall_slope, point - horizon), dot(ground_slope, point - horizon))

    present = jnp.arange(kind.objects) < random.uniform(0 if kind.wild else 2, kind.objects)
    usual = random.log_uniform(*kind.radius)
    radius = jnp.where(
        random.uniform(shape=each) < random.uniform(), usual, random.log_uniform(*kind.radius, each)
    )
    radius = radius.at[0].set(
        random.uniform(2 * kind.radius[0] if kind.wild else kind.radius[0], kind.radius[1])
    )
    pivot = width * random.uniform(-0.47, 0.47, each) + 1j * height * random.uniform(-0.45, 0.45, each)
    pivot *= jnp.where(radius > 0.25, 0.7, 1.0)
    radius *= min(size)
    lined_up = kind.wild and random.chance(0.14)
    if kind.wild:
        pivot, radius = (
            jnp.where(lined_up, *pair)
            for pair in zip(_line_up(random, present, size), (pivot, radius), strict=True)
        )
    standing = backdrop(pivot + down * radius)
    nearness = standing + random.chance(0.6, each) * random.uniform(0, 0.8, each) * random.uniform(shape=each)
    if kind.hard:
        radius = jnp.where(is_tiny, random.uniform(*hard.TINY_RADIUS_PIXELS, each), radius)
        nearness += is_close_up * random.uniform(*hard.CLOSE_UP_NEARNESS, each) * random.uniform()
    slope = (random.spread(0.15, each) + 1j * random.spread(0.15, each)) * nearness / (radius + 20)

    odds = jnp.cumsum(jnp.array(kind.mover_odds))
    lot = jnp.where(present, random.uniform(shape=each), 2.0)
    rank = jnp.sum(lot[None] < lot[:, None], axis=1)
    movers = jnp.sum(random.uniform() > odds)
    if kind.hard:
        movers *= ~(is_close_up & random.chance(hard.CLOSE_UP_STILL_CHANCE))
    moves = present & (rank < jnp.minimum(movers * (1 + 3 * lined_up), len(odds) - 1))
    heading = jnp.where(random.chance(0.3 + 0.5 * lined_up), _direction(random), _direction(random, each))
    own = heading * pace * random.log_uniform(*((0.3, 1.5) if kind.wild else (0.7, 1.3)), each)
    if kind.wild:  # In a street, what is far away is both small and slow.
        own *= jnp.where(random.chance(0.4), jnp.sqrt(radius / radius.max()), 1)
        own *= jnp.where(random.chance(0.08, each) & (jnp.abs(own) < 10), random.uniform(2, 4, each), 1)
    velocity = camera.turning(pivot) + nearness * camera.parallax(pivot)
    if kind.wild:  # A mover may keep up with a travelling camera, as a rider beside a car does.
        own -= random.chance(0.25, each) * random.uniform(0.7, 1.1, each) * nearness * camera.parallax(pivot)
        followed = jnp.argmax(moves * radius)
        follow = random.chance(0.35) * moves[followed] * random.uniform(0.6, 1.1)
        if kind.hard:
            follow *= ~is_tiny
        pan = -follow * (velocity + own)[followed]
        camera, velocity = camera._replace(pan=camera.pan + pan), velocity + pan
    still = camera.turning(pivot) + backdrop(pivot) * camera.parallax(pivot)
    margin = kind.margin + MARGIN_SHARE * jnp.abs(still)
    velocity = jnp.where(moves, keep_apart(velocity + own, still, camera.parallax(pivot), margin), velocity)

    upright = -down * jnp.exp(1j * random.spread(0.4, each)) * jnp.where(random.chance(0.5, each), 1, 1j)
    heading = jnp.where(random.chance(0.6, each), upright, jnp.exp(1j * random.angle(each)))
    objects = Layers(pivot, radius * present, heading, nearness, slope, velocity, moves)
    order = jnp.argsort(nearness)
    both = jnp.ones(BACKDROP_LAYERS)
    scenery = Layers(
        pivot=horizon * both,
        radius=reach * both,
        heading=down * both,
        nearness=far * both,
        slope=jnp.stack([wall_slope, ground_slope]),
        velocity=(camera.turning(horizon) + far * camera.parallax(horizon)) * both,
        moves=both < 0,
    )
    return camera, jax.tree.map(lambda a, b: jnp.concatenate([a, b[order]]), scenery, objects)
