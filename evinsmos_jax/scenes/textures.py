"""Procedural textures that tile: clouds, blotches, fallen leaves, stripes and specks."""

import functools

import numpy as np
from jaxtyping import Float


@functools.cache
def texture_atlas(count: int, side: int, seed: int) -> Float[np.ndarray, "M S S 2"]:
    """Pairs of patterns with zero mean and unit spread. A last row and column repeat the first."""
    random = np.random.default_rng(seed)
    patterns = np.stack([_pattern(random, side) for _ in range(count)])
    pairs = np.stack([patterns, np.roll(patterns, 1, axis=0).swapaxes(1, 2)], axis=-1)
    return np.pad(pairs, ((0, 0), (0, 1), (0, 1), (0, 0)), "wrap").astype(np.float16)


def _pattern(random: np.random.Generator, side: int) -> Float[np.ndarray, "S S"]:
    make = (_cloud, _cloud, _blotches, _leaves, _leaves, _leaves, _stripes, _specks)[random.integers(8)]
    grain = _noise(random, side, random.uniform(0.2, 1.1))
    patchiness = np.clip(1 + random.uniform(0, 1) * _noise(random, side, 2.5), 0, 2)
    return np.clip(
        _standard(_standard(make(random, side)) + random.uniform(0, 0.9) * grain * patchiness), -3, 3
    )


def _standard(x: np.ndarray) -> np.ndarray:
    return (x - x.mean()) / (x.std() + 1e-6)


def _noise(random: np.random.Generator, side: int, slope: float, lowest: float = 1.0) -> np.ndarray:
    """Noise whose amplitude falls with frequency to this power, from `lowest` cycles a tile upwards."""
    rows, columns = np.fft.fftfreq(side, 1 / side)[:, None], np.fft.rfftfreq(side, 1 / side)
    stretch = np.exp(random.normal(0, 0.5))
    amplitude = ((rows * stretch) ** 2 + (columns / stretch) ** 2 + lowest**2) ** (-slope / 2)
    phases = np.exp(2j * np.pi * random.random(amplitude.shape, np.float32))
    return _standard(np.fft.irfft2(amplitude.astype(np.float32) * phases))


def _cloud(random: np.random.Generator, side: int) -> np.ndarray:
    return _noise(random, side, random.uniform(0.5, 1.6), random.uniform(1, 5))


def _blotches(random: np.random.Generator, side: int) -> np.ndarray:
    return np.tanh(
        random.uniform(3, 15) * _noise(random, side, random.uniform(1.5, 3), random.uniform(2, 12))
    )


def _leaves(random: np.random.Generator, side: int) -> np.ndarray:
    """Discs and boxes of all sizes, dropped on one another."""
    canvas = np.zeros((side, side), np.float32)
    power, stretch, smallest = random.choice([2, 8]), random.uniform(0, 1), random.uniform(1.5, 6)
    for radius in np.sort(np.minimum(smallest / random.uniform(1e-3, 1, 400) ** 0.7, side / 4))[::-1]:
        radii = np.clip(radius * np.exp(stretch * random.normal(size=2)), 0.8, side / 2 - 1)
        rows, columns = (np.arange(-int(r), int(r) + 1) for r in radii)
        inside = ((rows / radii[0]) ** power)[:, None] + (columns / radii[1]) ** power <= 1
        box = np.ix_((rows + random.integers(side)) % side, (columns + random.integers(side)) % side)
        canvas[box] = np.where(inside, random.normal(), canvas[box])
    return canvas


def _stripes(random: np.random.Generator, side: int) -> np.ndarray:
    turns = 2 * np.pi * np.arange(side) / side
    wobble = random.uniform(0, 1) ** 3 * 3 * _noise(random, side, 2.5)
    across, down = (
        np.tanh(4 * (np.sin(random.integers(2, side // 10) * axis + wobble) - random.uniform(0, 0.9)))
        for axis in (turns, turns[:, None])
    )
    return np.maximum(across, down - 2 * random.integers(2)) + 0.5 * _cloud(random, side)


def _specks(random: np.random.Generator, side: int) -> np.ndarray:
    spots = _noise(random, side, 2.5, random.uniform(8, 40)) + 0.7 * _noise(random, side, 2)
    return np.clip(3 * (spots - random.uniform(0.8, 2)), 0, 1) + 0.1 * _cloud(random, side)
