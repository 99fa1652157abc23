duration: 2s
warmup: 500ms
users: 300
rate: 500.0
workers: 1
nodes: 4
db_connections: 8
cache_client: multiplexed
keys: 100
skew: 0.5
value_size: 200
categories: 20
page_size: 20
ttl: 1500ms
timeout: 5s
mix:
  read: 85.0
  write: 15.0
  page: 0.0
  external_write: 0.0
read_back: 0.0
sample_rate: 200
delays:
  db:
    share: 0.1
    min: 20ms
    max: 150ms
  cache:
    share: 0.0
    min: 0s
    max: 0s
faults:
- kind: node_crash
  at: 250ms
  every: 500ms
eviction: allkeys-lru
seed: 1
thresholds: {}
strategies:
  ttl_only: {}
