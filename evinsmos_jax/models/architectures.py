"""What each architecture needs of its input and of training. No other code asks which one it has."""

import dataclasses


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture:
    inputs: tuple[str, ...]
    """The values of `model.inputs` that it accepts."""
    image_is_optional: bool
    """Whether an all-zero image may stand for a missing one."""
    always_predicts_flow: bool
    """If not, `model.flow_head` decides."""
    flow_loss_without_labels: str
    """What `loss.flow="auto"` means on data that has no flow labels."""
    flow_layers: tuple[str, ...]
    """The modules that alone decide its flow, if it can learn new masks while they are frozen."""
    fine_tuning_scenes: str
    """The built-in scenes that keep what it knew while it is fine-tuned, if that is where it learnt."""
    has_backbones: bool
    """Whether it has stages that can start from ImageNet, and be recomputed by `train.remat`."""
    has_cross_modal_features: bool
    """Whether it makes the texture and motion features that the contrastive loss compares."""
    trains_on_whole_frames: bool
    """Whether it judges a motion against the whole view, so that a small crop would mislead it."""
    needs_mask_nms: bool
    """Whether two queries may find one object, so that prediction must drop the weaker."""
    tracks_in_mirror: bool
    """Whether tracking shows it every other window mirrored, so that its errors average out over time."""
    working_pixels: int | None
    """It averages larger inputs down, by a whole factor, to at most this many pixels."""


ARCHITECTURES = {
    "paper": Architecture(
        inputs=("image_events", "events", "two_images", "image_flow", "image"),
        image_is_optional=False,
        always_predicts_flow=False,
        flow_loss_without_labels="photometric",
        flow_layers=(),
        fine_tuning_scenes="",
        has_backbones=True,
        has_cross_modal_features=True,
        trains_on_whole_frames=False,
        needs_mask_nms=False,
        tracks_in_mirror=False,
        working_pixels=None,
    ),
    "fast": Architecture(
        inputs=("image_events",),
        image_is_optional=True,
        always_predicts_flow=True,
        flow_loss_without_labels="none",
        flow_layers=(
            *("colour", "grey", "change", "events", "stem", "narrow"),
            *("encode4", "reduce8", "encode8", "reduce16", "encode16", "flow"),
        ),
        fine_tuning_scenes="wide",
        has_backbones=False,
        has_cross_modal_features=False,
        trains_on_whole_frames=True,
        needs_mask_nms=True,
        tracks_in_mirror=True,
        working_pixels=130_000,
    ),
}
