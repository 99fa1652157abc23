# Ten seconds at a rate that a small shared runner can hold.
extends: default
duration: 9s
warmup: 1s
users: 1000
rate: 1500
keys: 750
