"""The weights and switches of the training loss."""

import dataclasses

from evinsmos_jax.errors import check_choice


@dataclasses.dataclass(frozen=True)
class LossSettings:
    """The defaults are the paper's, unless they say otherwise."""

    class_weight: float = 1.0
    unmatched_weight: float = 0.1
    """How much a query without an object counts in the class loss."""
    dice_weight: float = 1.0
    focal_weight: float = 20.0
    contrastive: str = "regions"
    """Our form of the contrastive loss. "clips" is Eq. 6 as it is printed."""
    contrastive_weight: float = 1.0
    cross_similarity: bool = True
    flow_weight: float = 2.0
    photometric_gain: float = 20.0
    """A further weight on Eq. 11, whose gradient is far smaller than that of Eq. 10. The paper has none."""
    flow: str = "supervised"
    """Which of Eq. 10 and 11 apply. `data.batch.resolve_flow_loss` says what "auto" stands for."""
    matcher: str = "host"

    # The rest weighs outputs that only the fast model has.
    coarser_flow_weight: float = 0.5
    """How much each level of flow counts against the next finer one."""
    foreground_entropy_weight: float = 5.0
    foreground_dice_weight: float = 1.0
    centre_weight: float = 0.3

    def __post_init__(self) -> None:
        check_choice("loss.flow", self.flow, ("auto", "supervised", "photometric", "both", "none"))
        check_choice("loss.contrastive", self.contrastive, ("regions", "clips"))
        check_choice("loss.matcher", self.matcher, ("host", "device"))
