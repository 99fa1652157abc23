# The mix of YCSB's workload C (read-only), with its 1,000 records of 1 KB and nothing injected.
# Our Zipf is not scrambled, so its top keys are hotter than YCSB's.
keys: 1000
value_size: 1000
skew: 0.99
mix: {read: 100, write: 0}
