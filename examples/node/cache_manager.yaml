# Express with pg and cache-manager: wrap() to read, del() after the update.
setup: make -s && node seed.js $KEYS
start: node shop.js
truth: {table: items, key: id, column: price_cents}
read: {method: GET, path: "/items/{key}", value: price_cents}
write: {method: PUT, path: "/items/{key}", json: {price_cents: "{value}"}}
