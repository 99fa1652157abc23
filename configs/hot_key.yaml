# A flash sale: about 60% of all traffic goes to one product.
extends: default
keys: 1000
skew: 2
mix: {read: 99, write: 1}
