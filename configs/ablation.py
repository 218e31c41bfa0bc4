"""Every row of the paper's Tables 3 and 4, on EKubric. `ROWS` has their names.

python train.py --config=configs/ablation.py:events_only
"""

import runpy
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from evinsmos_jax.errors import check_choice

_NO_CMA = {"model.attention": "none"}
_NO_CFL = {"data.frames": 1}
_NO_FFE = {"model.flow_head": False}
_BASIC = _NO_CMA | _NO_CFL | _NO_FFE

ROWS: dict[str, dict[str, Any]] = {
    "complete": {},  # 1a, and the underlined row of every other group
    "cma_ffe": _NO_CFL,  # 1b, 6a, 8a
    "cma_cfl": _NO_FFE,  # 1c, 7a
    "cma": _NO_CFL | _NO_FFE,  # 1d
    "ffe": _NO_CMA | _NO_CFL,  # 1e
    "cfl": _NO_CMA | _NO_FFE,  # 1f
    "basic": _BASIC,  # 1g, 3c
    "events_only": {"model.inputs": "events"},  # 2a
    "two_images": {"model.inputs": "two_images"},  # 2b
    "image_flow": {"model.inputs": "image_flow"},  # 2c, with DIS flow unless data.input_flow_dir has RAFT's
    "basic_events_only": _BASIC | {"model.inputs": "events"},  # 3a
    "basic_two_images": _BASIC | {"model.inputs": "two_images"},  # 3b
    "small": {},  # 4a
    "dcn": {},  # 4c
    "texture_direction": {"model.attention": "texture"},  # 5a
    "motion_direction": {"model.attention": "motion"},  # 5b
    "no_cross_similarity": {"loss.cross_similarity": False},  # 6b
    "photometric_flow": {"loss.flow": "photometric"},  # 7b
    "both_flow_losses": {"loss.flow": "both"},  # 7d
    "frames_3": {"data.frames": 3},  # 8c
    "frames_4": {"data.frames": 4},  # 8d
    "batch_8": {"train.batch_size": 8, "train.steps": 400_000},  # 9b
    "batch_4": {"train.batch_size": 4, "train.steps": 800_000},  # 9c
    # Table 4 changes only inference: with the workdir of `complete`, these rows score it and train nothing.
    "threshold_0.1": {"model.threshold": 0.1},
    "threshold_0.5": {"model.threshold": 0.5},
    "threshold_0.7": {"model.threshold": 0.7},
    "window_third": {"data.eval_dir": "datasets/ekubric-third", "data.eval_window_fraction": 0.3333},
    "window_half": {"data.eval_dir": "datasets/ekubric-half", "data.eval_window_fraction": 0.5},
    # Not in the paper.
    "image_only": {"model.inputs": "image"},
    "signed_grid": {"model.signed_grid": True, "model.bins": 10},
}


def get_config(row: str = "complete") -> ConfigDict:
    check_choice("the ablation row", row, ROWS)
    ekubric = runpy.run_path(str(Path(__file__).with_name("ekubric.py")))["get_config"]
    config = ekubric(row if row in ("small", "dcn") else "paper")
    config.update_from_flattened_dict(ROWS[row])
    return config
