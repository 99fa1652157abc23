# Redis has room for only part of the values, and evicts at random.
extends: ci
duration: 4s
ttl: 3s
value_size: 4KB
maxmemory: 1MB
eviction: allkeys-random
