# The default's traffic for each key, at a rate that a small Python service on two cores sustains.
# One database call in ten is held up, as by a GC pause or a busy network.
duration: 60s
warmup: 5s
users: 100
rate: 200
keys: 100
skew: 0.5
ttl: 5s
mix: {read: 85, write: 15}
delays:
  db: {share: 10%, min: 20ms, max: 150ms}
