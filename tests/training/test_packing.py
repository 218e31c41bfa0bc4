import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from evinsmos_jax.training.checkpoints import Checkpoints
from evinsmos_jax.training.packing import Packed
from evinsmos_jax.training.state import new_state

TREE = {
    "a": {"bias": np.float32([0, 1]), "kernel": np.float32([[2, 3], [4, 5]])},
    "b": {"kernel": np.float32([[6]]), "scale": np.float32([7])},
}


def test_matrices_and_vectors_are_packed_apart_and_come_back():
    packed = Packed.of(TREE)
    assert (packed.matrices.tolist(), packed.vectors.tolist()) == ([2, 3, 4, 5, 6], [0, 1, 7])
    jax.tree.map(np.testing.assert_array_equal, packed.unpack(), TREE)


def test_a_checkpoint_holds_the_moments_in_the_order_of_the_parameters(tmp_path):
    blank = new_state({"params": TREE, "batch_stats": {"mean": np.float32([8])}})
    state = blank.replace(optimizer=blank.optimizer._replace(mu=Packed.of(TREE)))
    checkpoints = Checkpoints(epath.Path(tmp_path / "kept"), has_locks=True)
    checkpoints.save(state)
    stored = ocp.StandardCheckpointer().restore(tmp_path / "kept/0/state")
    assert stored["optimizer"][1][0]["mu"].tolist() == list(range(8))
    jax.tree.map(np.testing.assert_array_equal, checkpoints.restore(blank), state)
