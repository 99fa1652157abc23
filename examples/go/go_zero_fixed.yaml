# go-zero with its cached SQL connection, with a version in each key.
setup: go build -o build/shop . && build/shop seed $KEYS
start: build/shop
env: {FIXED: "1"}
truth: {table: items, key: id, column: price_cents}
read: {method: GET, path: "/items/{key}", value: price_cents}
write: {method: PUT, path: "/items/{key}", json: {price_cents: "{value}"}}
