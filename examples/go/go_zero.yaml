# go-zero with its cached SQL connection: QueryRowCtx to read, ExecCtx to update and delete.
setup: go build -o build/shop . && build/shop seed $KEYS
start: build/shop
truth: {table: items, key: id, column: price_cents}
read: {method: GET, path: "/items/{key}", value: price_cents}
write: {method: PUT, path: "/items/{key}", json: {price_cents: "{value}"}}
