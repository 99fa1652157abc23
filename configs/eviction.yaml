# Redis has room for only part of the values, and evicts at random.
extends: ci
duration: 6s
ttl: 4s
value_size: 4KB
maxmemory: 1MB
eviction: allkeys-random
