"""`make demo`: trains the shipped model briefly on built-in scenes, scores others, and writes a video."""

import time
from pathlib import Path

import jax
import numpy as np
from PIL import Image

from evinsmos_jax import pictures, presets
from evinsmos_jax.allocator import keep_freed_memory
from evinsmos_jax.errors import command_line
from evinsmos_jax.events.voxel import voxelize
from evinsmos_jax.results.folder import write_results
from evinsmos_jax.scenes.sequences import scene_sequence
from evinsmos_jax.segmenter import Segmenter
from evinsmos_jax.training.loop import train_and_evaluate

SIZE = (144, 192)


def main() -> None:
    keep_freed_memory()
    folder = Path("runs", time.strftime("demo-%Y%m%d-%H%M%S"))
    config = presets.fast()
    config.data.update(crop=SIZE, max_objects=3)
    config.model.threshold = 0.7
    config.train.update(init_from="shipped", steps=24, learning_rate=1e-4, eval_frames=64)
    config.train.batch_size = 4 * jax.device_count()
    segmenter = Segmenter(train_and_evaluate(config, folder / "workdir"))
    results = list(segmenter.track(scene_sequence("simple", SIZE, seed=10, length=24)))
    frames, tracks, _ = write_results(folder / "results", iter(results), {"source": "a built-in scene"})

    frame, found, _ = results[frames // 2]
    assert frame.image is not None
    events = pictures.event_picture(voxelize(frame.events, SIZE))
    panels = np.hstack([frame.image, events, pictures.overlay(frame.image, found.labels)])
    Image.fromarray(panels.repeat(2, axis=0).repeat(2, axis=1)).save(folder / "demo.png")
    print(
        f"Found {tracks} tracks in {frames} unseen frames. See demo.png and results/overlay.mp4 in {folder}"
    )


if __name__ == "__main__":
    with command_line():
        main()
