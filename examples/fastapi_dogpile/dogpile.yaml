# FastAPI with SQLAlchemy and dogpile.cache, which is invalidated after the commit.
setup: make -s && .venv/bin/python shop.py $KEYS
start: .venv/bin/uvicorn shop:app --port $PORT --no-access-log
truth: {table: items, key: id, column: price_cents}
read: {method: GET, path: "/items/{key}", value: price_cents}
write: {method: PUT, path: "/items/{key}", json: {price_cents: "{value}"}}
