"""Opens anything that a user may call a recording as a `Sequence`."""

import dataclasses
import logging
import os
from collections.abc import Iterator
from pathlib import Path

from evinsmos_jax.errors import InputError
from evinsmos_jax.events.stream import Events
from evinsmos_jax.images import shrink_factor
from evinsmos_jax.recordings import evimo, parts
from evinsmos_jax.recordings.annotations import annotated
from evinsmos_jax.recordings.discovery import annotation_folder, is_evimo, main_file, mention_unused
from evinsmos_jax.recordings.event_labels import masked_by_events
from evinsmos_jax.recordings.folders import files_in
from evinsmos_jax.recordings.formats.contents import EventFile, ImageSource
from evinsmos_jax.recordings.image_folder import image_list, open_image_folder
from evinsmos_jax.recordings.images import IMAGE_SUFFIXES
from evinsmos_jax.recordings.options import ReadOptions
from evinsmos_jax.recordings.packets import check_events_fill, event_packets, open_event_file, seen_range
from evinsmos_jax.recordings.refusals import check_size, format_size, refusing
from evinsmos_jax.recordings.sequence import Frame, Sequence, TimedImage
from evinsmos_jax.recordings.video import VIDEO_SUFFIXES, open_video

__all__ = ["ReadOptions", "open_recording", "recording_events"]

_DEFAULTS = ReadOptions()

_log = logging.getLogger(__name__)


def open_recording(path: str | os.PathLike[str], options: ReadOptions = _DEFAULTS) -> Sequence:
    """An event file, a video, a sequence folder or a folder of images. Only headers are read here."""
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist; give an event file, a video or a sequence folder")
    with refusing(path):
        if is_evimo(path):
            return _evimo(path, options)
        file = main_file(path)
        images: ImageSource | None
        if file is None or _is_video(file):
            sequence, images = _simulated(file or path, options)
        else:
            by_events = options.labels and not has_mask_files(path, options)
            sequence, images = _recorded(file, path if image_list(path) else None, options, by_events)
        if images and options.window_ms:
            raise InputError("its frames set the windows, so --window-ms would do nothing; leave it out")
        if not options.no_frames:
            _mention_unused(path, file, images, options)
        if options.labels and not options.no_frames:
            masks, flow = (annotation_folder(path, name, options.frames) for name in ("masks", "flow"))
            sequence = annotated(sequence, masks, flow, images)

    def frames() -> Iterator[Frame]:
        with refusing(path):
            yield from sequence.frames()

    names = tuple(image.name for image in images.files) if images else ()
    length = sequence.length if parts.is_whole(options) else None
    return dataclasses.replace(
        sequence, name=recording_name(path), frames=frames, length=length, image_names=names
    )


def has_mask_files(path: Path, options: ReadOptions) -> bool:
    """Any file among a recording's masks counts, so that one which is no mask is refused and not missed."""
    return is_evimo(path) or any(annotation_folder(path, "masks", options.frames).glob("[!.]*"))


def has_event_labels(path: Path) -> bool:
    file = main_file(path)
    return file is not None and not _is_video(file) and open_event_file(file).labels is not None


def recording_name(path: Path) -> str:
    return path.resolve().name if path.is_dir() else path.stem


def recording_events(path: Path, time_unit: str | None, any_order: bool) -> Iterator[Events]:
    """A recording's events alone, those outside its frames' windows included."""
    if is_evimo(path):
        path, time_unit = path / evimo.EVENTS, time_unit or "s"
    file = main_file(path)
    if file is None or _is_video(file):
        return (frame.events for frame in open_recording(path, ReadOptions(labels=False)).frames())
    frames_us = open_image_folder(path).span_us if image_list(path) else None
    return event_packets(file, open_event_file(file), time_unit, frames_us=frames_us, any_order=any_order)


def recording_contents(path: Path, fps: float | None = None) -> tuple[EventFile | None, ImageSource | None]:
    """A recording's opened event file and its frames, either of which it may lack."""
    with refusing(path):
        file = path / evimo.EVENTS if is_evimo(path) else main_file(path)
        if file is None or _is_video(file):
            return None, _open_images(file or path, fps)
        events = open_event_file(file)
        return events, open_image_folder(path) if image_list(path) else events.frames


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES and not path.is_dir()


def _mention_unused(path: Path, file: Path | None, images: ImageSource | None, options: ReadOptions) -> None:
    if path.is_dir() and file != path:
        frame_folders = {image.parent for image in images.files} if images else set()
        mention_unused(path, [*filter(None, [file, options.frames]), *frame_folders])
    if file and images is None:
        beside = (
            image_list(file.parent),
            *(v for v in files_in(file.parent, VIDEO_SUFFIXES) if v.stem == file.stem),
        )
        loose = files_in(path, IMAGE_SUFFIXES)[:1] if path.is_dir() else []
        for unused in filter(None, [*beside, *loose]):
            _log.warning("%s is not used, so the events run alone; give frames with --frames", unused)


def _evimo(folder: Path, options: ReadOptions) -> Sequence:
    if evimo.image_times_us(folder) and not options.no_frames:
        if options.frames or options.fps or options.frames_start_s or options.window_ms:
            raise InputError("its own frames set the windows; leave out --frames, --fps and --window-ms")
        sequence = evimo.evimo_sequence(folder, labels=options.labels)
        _one_size({"the frames": sequence.size, "--size": options.size})
        return dataclasses.replace(sequence, frames=lambda: parts.within(sequence.frames(), None, options))
    if not options.no_frames:
        _log.warning("%s has no frames, so its events run alone and any masks are not used", folder)
    size = options.size or evimo.mask_size(folder)
    sequence, _ = _recorded(
        folder / evimo.EVENTS, None, dataclasses.replace(options, size=size, time_unit="s")
    )
    return dataclasses.replace(sequence, name=folder.resolve().name)


def _open_images(path: Path, fps: float | None) -> ImageSource:
    return open_image_folder(path, fps) if path.is_dir() else open_video(path, fps)


def _simulated(path: Path, options: ReadOptions) -> tuple[Sequence, ImageSource]:
    if options.frames:
        raise InputError(f"it is frames already; give an event file with --frames={options.frames}")
    if options.no_frames:
        raise InputError("it is frames alone, from which events are simulated; leave out --no-frames")
    if options.frames_start_s:
        raise InputError("--frames-start is for frames beside an event file; leave it out")
    images = _open_images(path, options.fps)

    def frames() -> Iterator[Frame]:
        from evinsmos_jax.recordings.simulated import simulate  # Only this kind of recording needs JAX.

        origin_us = next(images.images()).t_us
        side = shrink_factor(size, options.simulated_pixels)
        simulated = simulate(images.rgb_images(parts.start_us(origin_us, options)), side)
        return parts.within(simulated, origin_us, options)

    size = _one_size({"the frames": images.size, "--size": options.size})
    return Sequence("", size, frames, images.count and images.count - 1), images


def _recorded(
    path: Path, folder: Path | None, options: ReadOptions, labelled: bool = False
) -> tuple[Sequence, ImageSource | None]:
    file = open_event_file(path)
    images: ImageSource | None
    if options.frames:
        images = _delayed(
            _open_images(Path(options.frames), options.fps), round(options.frames_start_s * 1e6)
        )
    elif options.fps or options.frames_start_s:
        raise InputError("--fps and --frames-start are for separate frames; give --frames, or leave them out")
    else:
        images = open_image_folder(folder) if folder else file.frames
    frame_size, span_us, count = (images.size, images.span_us, images.count) if images else (None, None, None)
    if not (file.size or frame_size or options.size):
        raise InputError(
            f"it does not give the sensor's size; give --size=HxW, such as 480x640, or --frames "
            f"({seen_range(file)})"
        )
    size = _one_size({"the events": file.size, "the frames": frame_size, "--size": options.size})
    images, count = (None, None) if options.no_frames else (images, count)

    labelled = labelled and file.labels is not None

    def packets_from(from_us: int | None) -> Iterator[Events]:
        return event_packets(
            path, file, options.time_unit, size=size, frames_us=span_us, from_us=from_us, labelled=labelled
        )

    def frames() -> Iterator[Frame]:
        if images and not file.size and not options.size:
            check_events_fill(file, size)
        return parts.recorded_frames(packets_from, images, options)

    is_free = images is None and options.window_ms is None
    sequence = Sequence("", size, frames, count and count - 1, has_free_windows=is_free)
    return masked_by_events(sequence) if labelled else sequence, images


def _delayed(source: ImageSource, delay_us: int) -> ImageSource:
    def images(from_us: int | None = None) -> Iterator[TimedImage]:
        own = source.images() if from_us is None else source.images_from(from_us - delay_us)
        return (timed._replace(t_us=timed.t_us + delay_us) for timed in own)

    span_us = source.span_us and (source.span_us[0] + delay_us, source.span_us[1] + delay_us)
    return dataclasses.replace(source, images=images, span_us=span_us, seek=images)


def _one_size(claims: dict[str, tuple[int, int] | None]) -> tuple[int, int]:
    sizes = {source: check_size(source, (size[0], size[1])) for source, size in claims.items() if size}
    if len(set(sizes.values())) > 1:
        listed = " and ".join(f"{format_size(size)} for {source}" for source, size in sizes.items())
        raise InputError(f"sizes (HxW) differ: {listed}; give frames that match the events pixel for pixel")
    return next(iter(sizes.values()))
