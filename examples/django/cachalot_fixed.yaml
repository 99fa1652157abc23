# Django with django-cachalot, with a version in each key that changes after each commit.
setup: make -s && .venv/bin/python seed.py $KEYS
start: .venv/bin/gunicorn shop.wsgi --bind 127.0.0.1:$PORT --threads 8 --no-control-socket
env: {CACHING: cachalot, ATOMIC: "1", FIXED: "1"}
truth: {table: shop_item, key: id, column: price_cents}
read: {method: GET, path: "/items/{key}", value: price_cents}
write: {method: PUT, path: "/items/{key}", json: {price_cents: "{value}"}}
