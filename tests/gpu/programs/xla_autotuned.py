"""A graph that is first launched seconds after a copy within the GPU, while XLA tunes its products."""

import os

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import numpy as np
import optax
from flax import linen as nn


class Policy(nn.Module):
    @nn.compact
    def __call__(self, x):
        for _ in range(3):
            x = nn.relu(nn.Dense(2048)(x))
        return nn.Dense(4)(x)


policy, states = Policy(), np.random.default_rng(0).random((4096, 32), np.float32)
weights = policy.init(jax.random.key(0), states)
moments = optax.adam(1e-3).init(weights)
act = jax.jit(lambda weights, states: policy.apply(weights, states).argmax(-1))
for _ in range(12):
    np.asarray(act(weights, states))
