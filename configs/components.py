"""The component rows of the paper's Table 3 in miniature: the small model on the simple built-in scenes.

python train.py --config=configs/components.py:complete      # or basic, cma, ffe, cfl, cma_ffe, cma_cfl
"""

import runpy
from pathlib import Path

from ml_collections import ConfigDict

from evinsmos_jax import presets
from evinsmos_jax.errors import check_choice


def get_config(row: str = "complete") -> ConfigDict:
    rows = runpy.run_path(str(Path(__file__).with_name("ablation.py")))["ROWS"]
    check_choice("the row", row, ("complete", "cma_ffe", "cma_cfl", "cma", "ffe", "cfl", "basic"))
    config = presets.small()
    config.data.update(crop=(64, 96), max_objects=3)
    config.loss.matcher = "device"  # The same matches, in a step that the second seed need not compile again.
    config.train.update(steps=1_000, batch_size=4, learning_rate=1e-3, eval_frames=500)
    config.update_from_flattened_dict(rows[row])
    return config
