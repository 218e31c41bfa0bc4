"""Everything that defines a network. It travels with the weights, as JSON."""

import dataclasses

from evinsmos_jax.errors import InputError, check_choice
from evinsmos_jax.events.voxel import BINS
from evinsmos_jax.models.architectures import ARCHITECTURES, Architecture

CHOICES = {
    "architecture": tuple(ARCHITECTURES),
    "backbone": ("resnet50", "resnet50_dcn", "mobilenetv2"),
    "attention": ("both", "texture", "motion", "none"),
}


@dataclasses.dataclass(frozen=True)
class ModelConfig:
    """The defaults are the paper's ResNet-50 model."""

    architecture: str = "paper"
    width: int = 256
    """The paper's c."""
    queries: int = 10
    """The paper's n: the most objects that one frame can hold."""
    decoder_layers: int = 6
    bins: int = BINS
    """Time bins for each polarity in the raw grid."""
    threshold: float = 0.3
    """The moving probability that a query must pass (Eq. 9)."""

    # The rest is read by the paper's architecture alone.
    backbone: str = "resnet50"
    pretrained: bool = True
    """Start the backbones from ImageNet, and freeze the image backbone's batch norm."""
    inputs: str = "image_events"
    signed_grid: bool = False
    """Eq. 1 to the letter: the network sees ON minus OFF in each bin."""
    attention: str = "both"
    """Which features cross-modal attention (CMA) augments. "none" concatenates the two instead."""
    attention_heads: tuple[int, ...] = (1, 2, 4)
    feedforward: int = 2048
    flow_head: bool = True
    """The paper's FFE."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "attention_heads", tuple(self.attention_heads))  # JSON gives a list.
        for name, choices in CHOICES.items():
            check_choice(f"model.{name}", getattr(self, name), choices)
        for name, low, high in (("queries", 1, 254), ("decoder_layers", 1, 64), ("bins", 2, 64)):
            if not low <= getattr(self, name) <= high:
                raise InputError(f"model.{name} is {getattr(self, name)}; give {low} to {high}")
        if self.width % 32 or not 0 < self.width <= 4096:
            raise InputError(f"model.width is {self.width}; give a multiple of 32, up to 4096")
        if not 0 <= self.threshold < 1:
            raise InputError(f"the threshold is {self.threshold}; give a probability, from 0 to below 1")
        object.__setattr__(self, "threshold", float(self.threshold))  # So that NumPy's can be stored.
        check_choice(f"model.inputs of the {self.architecture} model", self.inputs, self.traits.inputs)

    @property
    def traits(self) -> Architecture:
        """What this model's architecture declares."""
        return ARCHITECTURES[self.architecture]

    def with_threshold(self, threshold: float | None) -> "ModelConfig":
        """None keeps the model's own."""
        return dataclasses.replace(self, threshold=self.threshold if threshold is None else threshold)

    @property
    def motion_input(self) -> str:
        """What the network's second argument holds. A model of one image alone is given a grid, unread."""
        return {"two_images": "next_image", "image_flow": "flow"}.get(self.inputs, "grid")

    @property
    def motion_channels(self) -> int:
        return {"grid": 2 * self.bins, "next_image": 3, "flow": 2}[self.motion_input]

    @property
    def reads_events(self) -> bool:
        return self.inputs in ("image_events", "events")

    @property
    def needs_image(self) -> bool:
        """If not, an all-zero image stands for a missing one."""
        return not self.traits.image_is_optional and self.inputs != "events"

    @property
    def predicts_flow(self) -> bool:
        return self.traits.always_predicts_flow or self.flow_head
