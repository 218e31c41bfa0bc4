import dataclasses
import os
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest

from evinsmos_jax import InputError, voxelize
from evinsmos_jax.data.batch import Example
from evinsmos_jax.data.protocol import BENCHMARKS, Protocol
from evinsmos_jax.evaluation.evaluate import evaluate
from evinsmos_jax.evaluation.report import format_report
from evinsmos_jax.models import network
from tests.inference import stand_in

pytestmark = pytest.mark.usefixtures("traces")


def example(index=0, width=12, flow=None):
    """Objects of 16 and 4 pixels. The stand-in finds `index + 1` columns of one, and all of the other."""
    labels = np.zeros((24, width), np.uint8)
    labels[2:6, :4], labels[10:12, :2] = 1, 2
    events = stand_in.box_events([(0, 2, index + 1, 6), (0, 10, 2, 12)])
    return Example(
        f"s{index}",
        "",
        index,
        np.zeros((24, width, 3), np.uint8),
        voxelize(events, labels.shape),
        labels,
        flow,
    )


@pytest.mark.parametrize("batch_size", [None, 3])
def test_each_frame_is_scored_once_across_sizes(batch_size):
    examples = [example(0), example(1), example(2, width=13), example(3), example(3)]
    report = evaluate(stand_in.weights(), iter(examples), batch_size=batch_size)
    assert report["frames"] == 5
    found = {name: (part["frames"], part["mIoU_ins"]) for name, part in report["sequences"].items()}
    assert found == {"s0": (1, 62.5), "s1": (1, 75), "s2": (1, 87.5), "s3": (2, 100)}


def test_new_variables_and_thresholds_compile_nothing(traces):
    examples = [example(3, width=9)]
    assert evaluate(stand_in.weights(), examples)["mIoU_ins"] == 100
    strict = evaluate(stand_in.weights(), examples, threshold=0.7)
    assert (strict["mIoU_ins"], strict["mAP"], strict["settings"]["threshold"]) == (50, 100, 0.7)
    assert evaluate(stand_in.weights(moving=[0.1] * 6), examples)["mIoU_ins"] == 0
    assert len(traces) == 1


def under(protocol):
    return [dataclasses.replace(example(3), protocol=protocol)]


def test_the_protocol_is_the_datasets_unless_overridden_and_never_the_models():
    weights = stand_in.weights(protocol={"min_object_pixels": 99, "min_frame_pixels": 99})
    examples = under(Protocol("lab", min_object_pixels=5, min_frame_pixels=16))
    report = evaluate(weights, examples)
    assert (report["mIoU_ins"], report["mIoU_01"]) == (100, 80)  # The small object is now a false alarm.
    assert report["settings"] == {
        "threshold": 0.3,
        "precision": "float32",
        "protocol": "lab",
        "min_frame_pixels": 16,
        "min_object_pixels": 5,
    }
    assert evaluate(weights, examples, min_frame_pixels=17)["frames"] == 0
    report = evaluate(weights, examples, min_frame_pixels=20, min_object_pixels=4)
    assert (report["mIoU_01"], report["settings"]["protocol"]) == (100, "lab with overrides")
    report = evaluate(weights, [example(3)])
    assert (report["mIoU_01"], report["settings"]["protocol"]) == (100, "none")


def test_a_dataset_that_records_no_protocol_gets_the_models_and_the_report_says_so():
    report = evaluate(stand_in.weights(protocol={"min_object_pixels": 5}), under(None))
    assert report["mIoU_01"] == 80
    assert report["settings"]["protocol"].startswith("the model's (the dataset records no protocol; run")


def test_examples_of_two_protocols_are_refused():
    with pytest.raises(InputError, match="s0 and s3 have different protocols"):
        evaluate(stand_in.weights(), [example(0), *under(BENCHMARKS["evimo"])])


@pytest.mark.parametrize(("benchmark", "name"), [("davis2016", "J"), ("davis2017", "IoU_foreground")])
def test_foreground_iou_is_not_called_j_where_j_is_per_object(benchmark, name):
    report = evaluate(stand_in.weights(), under(BENCHMARKS[benchmark]))
    for figures in (report, report["sequences"]["s3"]):
        assert {key: figures[key] for key in figures.keys() & {"J", "IoU_foreground"}} == {name: 100}
    assert name in format_report(report).splitlines()[0].split()


def test_the_report_names_the_precision_that_the_network_ran_in(monkeypatch):
    monkeypatch.setattr(network, "compute_dtype", lambda: jnp.bfloat16)
    assert evaluate(stand_in.weights(), [example(width=11)])["settings"]["precision"] == "bfloat16"


def test_flow_is_scored_only_for_a_model_that_has_it():
    examples = [example(flow=np.full((24, 12, 2), [3, 2], np.float32))]
    assert evaluate(stand_in.weights(), examples)["EPE"] == 2
    assert "EPE" not in evaluate(stand_in.weights(architecture="paper", flow_head=False), examples)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"threshold": 30}, "threshold is 30; give a probability"),
        ({"batch_size": 0}, "batch size is 0; give at least 1"),
        ({"min_frame_pixels": -1}, "min_frame_pixels is -1"),
    ],
)
def test_bad_options_are_refused(option, message):
    with pytest.raises(InputError, match=message):
        evaluate(stand_in.weights(), [example()], **option)


@pytest.mark.slow
def test_three_devices_agree_with_one_and_no_data_library_is_imported():
    script = """
import sys, jax, numpy as np
from evinsmos_jax.evaluation.evaluate import evaluate
assert not {"tensorflow_datasets", "grain", "h5py", "av", "faery"} & set(sys.modules)
from evinsmos_jax.inference.compiled_network import CompiledNetwork
from tests.evaluation.test_evaluate import example
from tests.inference.stand_in import lively_weights
weights, examples, seen = lively_weights(architecture="fast"), [example(i) for i in range(4)], []
assert jax.local_device_count() == 3
assert evaluate(weights, examples, batch_size=2, on_frame=lambda *pair: seen.append(pair))["frames"] == 4
alone = CompiledNetwork(weights, jax.devices()[:1], None, 1)
assert [each.index for each, _ in seen] == [0, 1, 2, 3]
for each, found in seen:
    assert found.scores.max() > 0
    np.testing.assert_allclose(found.scores, alone([each.image], [each.motion])[0].scores, atol=1e-4)
"""
    devices = {"XLA_FLAGS": "--xla_force_host_platform_device_count=3", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", script], env=os.environ | devices, check=True)
