"""The metrics of a set of scored frames, as a dictionary and as a table."""

import collections
import functools
import math
from collections.abc import Iterable, Sequence

from evinsmos_jax.evaluation.average_precision import average_precision
from evinsmos_jax.evaluation.frame_scores import FrameScore

METRICS = (
    *("mAP", "mAP_unranked", "mIoU_ins", "mIoU_01", "J", "IoU_foreground", "F_measure", "event_IoU"),
    *("HOTA", "IDF1", "1px", "EPE"),
)


def make_report(frames: Sequence[FrameScore], reports_j: bool = True) -> dict:
    """The metrics and `frames`: overall, then under `sequences` and `categories` by name.

    Without `reports_j`, the figure that would be `J` is called `IoU_foreground`.
    """
    metrics = functools.partial(_metrics, foreground="J" if reports_j else "IoU_foreground")
    return metrics(frames) | {
        "sequences": {name: metrics(part) for name, part in _grouped(frames, "sequence").items()},
        "categories": {name: metrics(part) for name, part in _grouped(frames, "category").items() if name},
    }


def format_settings(settings: dict) -> str:
    """One line with all that a report's figures depend on besides the model and the frames."""
    return (
        "Protocol: {protocol}; objects of {min_object_pixels}+ pixels, frames of {min_frame_pixels}+ object "
        "pixels. Threshold {threshold:g}, precision {precision}."
    ).format(**settings)


def format_report(report: dict) -> str:
    """A table with a row for each sequence, each category and the whole."""
    categories = ((f"all {name}", figures) for name, figures in report["categories"].items())
    return format_rows([*report["sequences"].items(), *categories, ("all", report)])


def format_rows(parts: Sequence[tuple[str, dict]]) -> str:
    """A table of named reports, with a column for each metric that any of them has."""
    columns = [name for name in METRICS if any(name in figures for _, figures in parts)]
    rows = [["", "frames", *columns]]
    for name, figures in parts:
        cells = ["-" if figures.get(column) is None else f"{figures[column]:.2f}" for column in columns]
        rows.append([name, str(figures["frames"]), *cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )


def _metrics(frames: Sequence[FrameScore], foreground: str) -> dict:
    """In percent, but for `EPE` in pixels. A metric that these frames leave undefined is None."""
    fractions = {
        "mAP": average_precision([frame.ranked for frame in frames]),
        "mAP_unranked": average_precision([frame.unranked for frame in frames]),
        "mIoU_ins": _mean(frame.instance_iou for frame in frames),
        "mIoU_01": _mean(_foreground_iou(frame) for frame in frames if frame.ranked.objects),
        foreground: _mean(
            _mean(map(_foreground_iou, video)) for video in _grouped(frames, "sequence").values()
        ),
        "F_measure": _mean(
            _mean(map(_f_measure, _grouped(category, "sequence").values()))
            for category in _grouped(frames, "category").values()
        ),
    }
    if overlaps := [frame.event_overlap for frame in frames if frame.event_overlap]:
        both, either = map(sum, zip(*overlaps, strict=True))
        fractions["event_IoU"] = both / either if either else None
    figures = {name: None if value is None else 100 * value for name, value in fractions.items()}
    if flow_pixels := sum(frame.flow_pixels for frame in frames):
        error = sum(frame.flow_error for frame in frames) / flow_pixels
        figures["1px"] = 100 * sum(frame.flow_within_1px for frame in frames) / flow_pixels
        figures["EPE"] = error if math.isfinite(error) else None
    return figures | {"frames": len(frames)}


def _foreground_iou(frame: FrameScore) -> float:
    """As in DAVIS, finding nothing where there is nothing is perfect."""
    return frame.intersection / frame.union if frame.union else 1.0


def _f_measure(video: Sequence[FrameScore]) -> float | None:
    intersection, union = sum(frame.intersection for frame in video), sum(frame.union for frame in video)
    return 2 * intersection / (intersection + union) if union else None


def _mean(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return sum(defined) / len(defined) if defined else None


def _grouped(frames: Sequence[FrameScore], field: str) -> dict[str, list[FrameScore]]:
    groups = collections.defaultdict(list)
    for frame in frames:
        groups[getattr(frame, field)].append(frame)
    return groups
