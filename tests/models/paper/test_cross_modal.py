import numpy as np
from scipy.special import softmax

from evinsmos_jax.models.paper.cross_modal import transposed_attention


def test_attention_follows_equation_2_in_each_head():
    query, key, value = np.random.default_rng(0).standard_normal((3, 1, 20, 6), np.float32)
    temperature = np.float32([0.5, 2])
    expected = []
    for head, channels in enumerate((slice(0, 3), slice(3, 6))):
        q, k = (x[0, :, channels] / np.linalg.norm(x[0, :, channels], axis=0) for x in (query, key))
        expected.append(value[0, :, channels] @ softmax(q.T @ k / temperature[head], axis=1).T)
    np.testing.assert_allclose(
        transposed_attention(query, key, value, temperature)[0], np.hstack(expected), atol=1e-5
    )
