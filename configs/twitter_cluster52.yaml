# Shaped on Twitter's cache cluster 52: 273-byte values, 91% gets, Zipf 1.2117. Nothing is injected.
# Statistics from github.com/twitter/cache-trace, by Twitter, under CC-BY 4.0. The TTL is scaled down to suit a short
# run, the number of keys is ours, and counting every request that is not a get as a write is our reading.
keys: 100_000
value_size: 273
skew: 1.2117
ttl: 10s
mix: {read: 91, write: 9}
