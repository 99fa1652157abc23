# The default traffic with nothing injected: a strategy's bare cost, and how rare races are on loopback.
extends: default
delays:
