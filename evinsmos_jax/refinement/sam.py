"""Asks SAM 2.1 (Ravi et al., 2024) what lies in some boxes of an image. It needs the `refine` extra."""

import os

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8

from evinsmos_jax.errors import InputError

HUB_MODEL = "facebook/sam2.1-hiera-tiny"

_SIDE = 512  # Half of the side that SAM was trained at, for a quarter of the work.
_MEAN, _DEVIATION = 255 * np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)  # ImageNet's.


class Sam:
    """The model of this name on the Hugging Face hub, or in this local folder. By default, `HUB_MODEL`."""

    def __init__(self, source: str | os.PathLike | None = None) -> None:
        source = source or HUB_MODEL
        try:
            import torch
            import transformers
        except ImportError as error:
            raise InputError(
                f"refining needs an extra ({error}); pip install 'evinsmos-jax[refine]'"
            ) from None
        transformers.logging.set_verbosity_error()  # It would list the video parts that are left unused.
        try:
            config = transformers.Sam2Config.from_pretrained(source)
            config.prompt_encoder_config.image_size = _SIDE
            config.vision_config.backbone_feature_sizes = [[_SIDE // stride] * 2 for stride in (4, 8, 16)]
            model, loading = transformers.Sam2Model.from_pretrained(
                source, config=config, use_safetensors=True, output_loading_info=True
            )
            if loading["missing_keys"]:
                raise ValueError(f"it lacks {min(loading['missing_keys'])}")
        except Exception as error:  # The hub's client, safetensors and transformers each have their own.
            reason = str(error).strip().partition("\n")[0][:200]
            raise InputError(
                f"could not load SAM 2.1 from {source} ({reason}); check the network, or give --refine-model "
                f"a folder with the config.json and model.safetensors of {HUB_MODEL}"
            ) from None
        self._model = model.to("cuda" if torch.cuda.is_available() else "cpu").eval()

    def __call__(
        self, image: UInt8[np.ndarray, "H W 3"], boxes: Float[np.ndarray, "N 4"]
    ) -> Bool[np.ndarray, "N 3 H W"]:
        """SAM's three guesses for each (left, top, right, bottom)."""
        import torch

        height, width = image.shape[:2]
        resizing = cv2.INTER_AREA if min(height, width) > _SIDE else cv2.INTER_LINEAR
        pixels = (cv2.resize(image, (_SIDE, _SIDE), interpolation=resizing) - _MEAN) / _DEVIATION
        inputs = {
            "pixel_values": pixels.transpose(2, 0, 1),
            "input_boxes": boxes * _SIDE / np.array([width, height] * 2),
        }
        with torch.inference_mode():
            tensors = {name: torch.tensor(x[None], dtype=torch.float32) for name, x in inputs.items()}
            answer = self._model(**{name: x.to(self._model.device) for name, x in tensors.items()})
        logits = answer.pred_masks[0].cpu().numpy()
        masks = [[cv2.resize(guess, (width, height)) > 0 for guess in guesses] for guesses in logits]
        return np.array(masks)
