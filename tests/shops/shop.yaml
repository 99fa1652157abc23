setup: $PYTHON shop.py setup
start: $PYTHON shop.py
env: {CACHING: delete_after}
truth: {table: items, key: id, column: price}
read: {method: GET, path: "/items/{key}", value: data.price}
write: {method: PUT, path: "/items/{key}", json: {price: "{value}"}}
