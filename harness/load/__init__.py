"""Generating load. This is the only package that imports Locust."""

import os

# Strategies run on asyncio in a native thread; gevent's patches would hang it.
os.environ["LOCUST_SKIP_MONKEY_PATCH"] = "1"
