# Cache misses read from a streaming replica that is 200 ms behind.
extends: ci
duration: 6s
ttl: 4s
replica: {delay: 200ms}
