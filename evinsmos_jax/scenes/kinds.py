"""How varied the scenes are. Speeds are in pixels for each window."""

import dataclasses

from evinsmos_jax.errors import check_choice


@dataclasses.dataclass(frozen=True)
class SceneKind:
    objects: int
    """The most objects in view, still ones included."""
    parts: int
    """The most parts of one object: a body, then patches and limbs."""
    drawn_parts: int
    """The most parts in a scene. A crowded one loses its objects' last parts."""
    uses: int
    """How often training sees each rendered scene, mirrored every other time, since rendering is dear."""
    mover_odds: tuple[float, ...]
    """The chances of 0, 1, 2, ... movers."""
    radius: tuple[float, float]
    """The range of object sizes, as shares of the image's shorter side."""
    speed: tuple[float, float]
    margin: float
    """A mover's velocity is at least this, plus `MARGIN_SHARE` of the backdrop's, from any still object's."""
    steps: int
    """Images rendered for each window's events."""
    textures: tuple[int, int]
    """The number of textures, and their side."""
    wild: bool
    """Adds following cameras, bending, shadows, gloss, ripples, blur, noise and varied thresholds."""
    hard: bool = False
    """Adds what real sensors show and `wild` scenes seldom do: see `hard_cases.py`."""

    @property
    def most_movers(self) -> int:
        return len(self.mover_odds) - 1


MARGIN_SHARE = 0.1

KINDS = {
    "simple": SceneKind(
        objects=5,
        parts=2,
        drawn_parts=12,
        uses=2,
        mover_odds=(0.05, 0.4, 0.35, 0.2),
        radius=(0.12, 0.25),
        speed=(1.5, 4.0),
        margin=1.5,
        steps=4,
        textures=(32, 128),
        wild=False,
    ),
    "wide": SceneKind(
        objects=10,
        parts=7,
        drawn_parts=42,
        uses=4,
        mover_odds=(0.13, 0.39, 0.16, 0.1, 0.07, 0.05, 0.04, 0.03, 0.03),
        radius=(0.03, 0.4),
        speed=(0.6, 26.0),
        margin=0.2,
        steps=12,
        textures=(192, 256),
        wild=True,
    ),
}
KINDS["hard"] = dataclasses.replace(KINDS["wide"], hard=True)


def scene_kind(name: str) -> SceneKind:
    check_choice("the kind of built-in scenes", name, KINDS)
    return KINDS[name]
