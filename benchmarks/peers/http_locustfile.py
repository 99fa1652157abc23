"""Locust's fastest client. It neither parses nor checks what it reads."""

import random

from locust import FastHttpUser, task

KEYS, WRITE_SHARE = 1000, 0.05


class Shopper(FastHttpUser):
    @task
    def operate(self):
        path = f"/items/{random.randint(1, KEYS)}"
        if random.random() < WRITE_SHARE:
            self.client.put(path, json={"price": 2}, name="write")
        else:
            self.client.get(path, name="read")
