"""Dresses each layer of a scene in parts, each with an outline, a texture and a motion of its own."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from evinsmos_jax.scenes import hard_cases as hard
from evinsmos_jax.scenes.geometry import BACKDROP_LAYERS, Camera, Layers, dot
from evinsmos_jax.scenes.kinds import SceneKind
from evinsmos_jax.scenes.randomness import RandomPool

Vector = tuple[Array, Array]


class Parts(NamedTuple):
    """One row for each part, from back to front. Each vector is a pair of columns, x and y."""

    label: Array
    """The mover that the part belongs to, or 0."""
    backdrop: Array
    pivot: Vector
    velocity: Vector
    per_x: Vector
    """How velocity changes along x."""
    per_y: Vector
    perspective: Vector
    bend: Vector
    """The amplitude of a wave in the velocity: relief or flexing."""
    bend_frequency: Vector
    heading: Vector
    offset: Array
    """From the pivot to the centre, along the heading."""
    half_size: Vector
    per_length: Array
    """One over the first of those, since division is the renderer's dearest operation."""
    boxiness: Array
    taper: Array
    wobble: Array
    wobble_frequency: Array
    phase: Array
    texture: Array
    texture_scale: Array
    ripple: Array
    """The speed at which the texture swirls on a part that stays put, as water and leaves do."""
    ripple_frequency: Array
    colour: tuple[Array, ...]
    tints: tuple[tuple[Array, ...], ...]
    """What each of the texture's two patterns adds to the colour."""


def _vector(z: Array) -> Vector:
    return z.real, z.imag


def draw_parts(random: RandomPool, kind: SceneKind, camera: Camera, layers: Layers) -> tuple[Parts, Parts]:
    """The parts to draw, and the objects' bodies alone.

    Each layer's first part is its body. The wall's other parts are patches, and the ground has none.
    """
    each, whole = (len(layers.pivot), kind.parts), (len(layers.pivot), 1)
    pivot, radius, heading, nearness, slope, velocity, moves = (field[:, None] for field in layers)
    layer, body = jnp.arange(each[0])[:, None], jnp.arange(kind.parts) == 0
    scenery, ground = layer < BACKDROP_LAYERS, layer == 1

    slim = random.log_uniform(0.25 if kind.wild else 0.55, 1.0, whole)
    pole = kind.wild & random.chance(0.08, whole)
    length, girth = radius * jnp.where(pole, 2.5, 1.0), radius * slim * jnp.where(pole, 0.2, 1.0)
    limb = random.uniform(shape=each) < random.uniform(shape=whole) * kind.wild
    joint = heading * (
        length * random.uniform(-0.8, 0.8, each) + 1j * girth * random.uniform(-0.7, 0.7, each)
    )
    joint = jnp.where(body, 0, joint * jnp.where(scenery, 1.5, 1.0))
    part_length = radius * random.uniform(0.25, 0.7, each)
    part_girth = part_length * jnp.where(
        limb, random.log_uniform(0.08, 0.4, each), random.uniform(0.4, 1, each)
    )
    used = (radius > 0) & (body | (~ground & (random.uniform(shape=each) < random.uniform(0.1, 1.5, whole))))
    endless = scenery & body
    half_size = [
        jnp.where(endless, 8 * radius, jnp.maximum(jnp.where(body, of_body, of_part), 1.0))
        for of_body, of_part in ((length, part_length), (girth, part_girth))
    ]
    offset = jnp.where(body, 8 * radius * ground, part_length * jnp.where(limb, 0.8, 0.2))
    turned = jnp.exp(
        1j
        * jnp.where(
            random.chance(0.4, whole), jnp.pi / 2 * jnp.floor(random.uniform(0, 4, each)), random.angle(each)
        )
    )

    # A plane's flow about its pivot is linear, plus a term of perspective. Movers add spin and growth.
    own_speed = moves * jnp.abs(velocity - camera.turning(pivot) - nearness * camera.parallax(pivot))
    spin = own_speed / (radius + 10) * (random.spread(0.2, whole) + 1j * random.spread(0.5, whole))
    twist = camera.twist + nearness * camera.advance + _limit(spin * random.uniform(shape=whole), 0.06)
    per_x = twist + camera.parallax(pivot) * slope.real
    per_y = 1j * twist + camera.parallax(pivot) * slope.imag
    lively = kind.wild * random.chance(0.65, whole) * moves * (own_speed + random.uniform(0, 2, whole))
    swing = 1j * _limit(~body * lively * random.spread(1.5, each) / (part_length + 5), 0.2)

    wavelength = (radius + 10) * jnp.where(
        scenery, random.log_uniform(0.1, 1.5, whole), random.uniform(1.5, 4, whole)
    )
    relief = camera.parallax(pivot) * nearness * random.uniform(0, 0.15, whole) * random.uniform(shape=whole)
    flexing = lively * random.uniform(0, 0.4, whole)
    bend = kind.wild * _limit(relief + flexing * jnp.exp(1j * random.angle(whole)), 0.025 * wavelength)

    smallest = jnp.minimum(*half_size)
    wobble_length = jnp.where(endless, radius, smallest + 3) * random.log_uniform(0.7, 5, each)
    colour, tints = _draw_colours(random, kind, each)
    if kind.hard:
        is_sky = jnp.max(radius * ~scenery) <= hard.TINY_RADIUS_PIXELS[1]
        is_blank = (ground & random.chance(hard.BLANK_FLOOR_CHANCE)) | (
            scenery & is_sky & random.chance(0.8, whole)
        )
        contrast = jnp.where(is_blank, random.uniform(*hard.BLANK_CONTRAST), 1)
        tints = jax.tree.map(lambda tint: contrast * tint, tints)
    texture = jnp.floor(random.uniform(0, kind.textures[0], each))
    ripples = random.chance(jnp.where(ground, 0.25, 0.1 * scenery), each)
    parts = Parts(
        label=moves * jnp.cumsum(moves, axis=0),
        backdrop=scenery,
        pivot=_vector(jnp.where(used, pivot + joint, 1e5)),
        velocity=_vector(
            velocity + per_x * joint.real + per_y * joint.imag + joint * dot(camera.advance * slope, joint)
        ),
        per_x=_vector(per_x + swing),
        per_y=_vector(per_y + 1j * swing),
        perspective=_vector(camera.advance * slope * used),
        bend=_vector(bend),
        bend_frequency=_vector(jnp.exp(1j * random.angle(whole)) / wavelength),
        heading=_vector(heading * jnp.where(body, 1, turned)),
        offset=offset,
        half_size=(half_size[0], half_size[1]),
        per_length=1 / half_size[0],
        boxiness=jnp.where(
            endless, 1, jnp.clip(random.uniform(-1, 1.5, whole) + random.spread(0.5, each), 0, 1)
        ),
        taper=~endless * random.spread(0.8, each),
        wobble=wobble_length * random.uniform(0, 0.1, each) * random.chance(0.65, whole),
        wobble_frequency=1 / wobble_length,
        phase=random.uniform(shape=each),
        texture=jnp.where(random.chance(0.5, each), texture[:, :1], texture),
        texture_scale=random.log_uniform(*((0.4, 1.6) if kind.wild else (0.5, 1.2)), whole),
        ripple=kind.wild * ripples * random.log_uniform(0.2, 3.0, whole),
        ripple_frequency=random.log_uniform(1 / 70, 1 / 14, whole),
        colour=colour,
        tints=tints,
    )
    table = jax.tree.map(lambda column: jnp.broadcast_to(column, each).astype(jnp.float32), parts)
    kept = jnp.sort(
        jnp.argsort(jnp.where(used, jnp.arange(kind.parts), kind.parts).ravel())[: kind.drawn_parts]
    )
    bodies = jax.tree.map(lambda column: column[BACKDROP_LAYERS:, 0], table)
    return select(jax.tree.map(jnp.ravel, table), kept), bodies


def select(parts: Parts, index: Array) -> Parts:
    """The rows at these indices, fetched in one gather."""
    columns, structure = jax.tree.flatten(parts)
    rows = jnp.take(jnp.stack(columns, axis=-1), index, axis=0, mode="clip")
    return jax.tree.unflatten(structure, [rows[..., i] for i in range(len(columns))])


def _limit(value: Array, most: Array | float) -> Array:
    return value * jnp.minimum(1, most / (jnp.abs(value) + 1e-9))


def _draw_colours(
    random: RandomPool, kind: SceneKind, each: tuple[int, int]
) -> tuple[tuple[Array, ...], tuple[tuple[Array, ...], ...]]:
    """Colours before the renderer's sigmoid. About half the parts share their body's."""
    whole = (each[0], 1)
    own = random.chance(0.55, each)
    saturation = random.uniform(0.2, 1.3) * random.uniform(0.2, 1, whole)
    lightness = random.spread(2.0 if kind.wild else 1.5, whole) + own * random.spread(2.0, each) - 0.3
    colour = tuple(
        lightness + saturation * (random.spread(1.5, whole) + own * random.spread(1.5, each)) for _ in "rgb"
    )
    contrast = random.uniform(*((0.2, 1.3) if kind.wild else (0.45, 1.0)), whole) * random.log_uniform(
        0.6, 1.3, each
    )
    if kind.wild:  # Skies, walls and car doors are nearly blank.
        contrast *= jnp.where(random.chance(0.15, each), random.uniform(0, 0.3, each), 1)
        contrast *= jnp.where(
            random.chance(0.35) & random.chance(0.7, whole), random.uniform(0.03, 0.35, whole), 1
        )
        indoors = random.chance(0.18) & (jnp.arange(each[0])[:, None] < BACKDROP_LAYERS)
        contrast *= jnp.where(indoors, random.uniform(0.02, 0.2, whole), 1)
    tints = tuple(
        tuple(strength * (1 + saturation * random.spread(spread, whole)) for _ in "rgb")
        for strength, spread in ((contrast, 0.5), (contrast * random.spread(0.7, whole), 1.5))
    )
    return colour, tints
