# Cache misses read from a streaming replica that is 200 ms behind.
extends: ci
duration: 4s
ttl: 3s
replica: {delay: 200ms}
