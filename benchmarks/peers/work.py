"""What both peers do: delete-after on the harness's own tables and statements."""

import itertools
import os
import random

from harness.model.tables import LOAD_PRODUCT, UPDATE_PRODUCT

POSTGRES, REDIS, SCHEMA = (os.environ[f"STALEBENCH_{name}"] for name in ("POSTGRES", "REDIS", "SCHEMA"))
USERS, KEYS, WRITE_SHARE, TTL_MS, CONNECTIONS = 200, 10_000, 0.05, 60_000, 8
WARMUP, SECONDS = 2, 6
LOAD, UPDATE = LOAD_PRODUCT, UPDATE_PRODUCT

write_ids = itertools.count(1)
_keys, _weights = range(KEYS), list(itertools.accumulate(rank**-0.99 for rank in range(1, KEYS + 1)))


def draw():
    product = random.choices(_keys, cum_weights=_weights)[0]
    return random.random() < WRITE_SHARE, product, f"{SCHEMA}:product:{product}"
