# Express with pg and cache-manager, with a version in each key.
setup: make -s && node seed.js $KEYS
start: node shop.js
env: {FIXED: "1"}
truth: {table: items, key: id, column: price_cents}
read: {method: GET, path: "/items/{key}", value: price_cents}
write: {method: PUT, path: "/items/{key}", json: {price_cents: "{value}"}}
