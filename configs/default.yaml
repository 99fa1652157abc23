# A product catalogue whose database sometimes stalls.
# Loopback is too fast to show races, so one database call in ten is held up, as by a GC pause or a busy network.
duration: 15s
warmup: 2s
users: 2000
rate: 4000
keys: 2000
skew: 0.5
ttl: 5s
mix: {read: 85, write: 15}
delays:
  db: {share: 10%, min: 20ms, max: 150ms}
