import sys

import cv2
import numpy as np
import pytest

from evinsmos_jax import InputError
from evinsmos_jax.refinement.sam import HUB_MODEL, Sam


def test_without_the_extra_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match=r"pip install 'evinsmos-jax\[refine\]'"):
        Sam()


@pytest.mark.slow
def test_a_folder_without_the_model_is_refused(tmp_path):
    pytest.importorskip("transformers")
    with pytest.raises(InputError, match=r"could not load SAM 2\.1 from .*--refine-model"):
        Sam(tmp_path)


@pytest.mark.slow
def test_sam_outlines_a_disc_from_a_loose_box():
    pytest.importorskip("transformers")
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(try_to_load_from_cache(HUB_MODEL, "model.safetensors"), str):
        pytest.skip("SAM has not been downloaded")
    image = np.random.default_rng(0).integers(90, 110, (120, 200, 3), np.uint8)
    disc = cv2.circle(np.zeros((120, 200), np.uint8), (140, 50), 25, 1, -1) > 0
    image[disc] = 220, 40, 40
    (guesses,) = Sam()(image, np.array([[112, 20, 170, 78]]))
    assert max((guess & disc).sum() / (guess | disc).sum() for guess in guesses) > 0.93
