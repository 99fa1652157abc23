# Category pages sorted by price: one price change outdates about a thousand page keys.
extends: default
duration: 8s
rate: 1500
keys: 20_000
categories: 4
page_size: 5
skew: 0.99
mix: {read: 40, page: 59, write: 1}
