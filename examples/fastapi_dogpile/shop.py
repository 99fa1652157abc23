"""A shop on FastAPI, SQLAlchemy and dogpile.cache. `python shop.py N` creates its table with N items."""

import os
import sys

from dogpile.cache import make_region
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel
from sqlalchemy import create_engine, make_url, update
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

TTL = int(os.environ["TTL_SECONDS"])
FIXED = "FIXED" in os.environ

app = FastAPI()
engine = create_engine(make_url(os.environ["DATABASE_URL"]).set(drivername="postgresql+psycopg"))
Session = sessionmaker(engine)
region = make_region().configure(
    "dogpile.cache.redis",
    expiration_time=TTL,
    arguments={
        "url": os.environ["REDIS_URL"],
        "redis_expiration_time": 2 * TTL,
        "distributed_lock": True,
        "thread_local_lock": False,
        "lock_timeout": 5,
    },
)


class Base(DeclarativeBase):
    pass


class Item(Base):
    __tablename__ = "items"
    id: Mapped[int] = mapped_column(primary_key=True)
    price_cents: Mapped[int]


class Price(BaseModel):
    price_cents: int


@app.get("/items/{item_id}")
def read_item(item_id: int):
    def load():
        with Session() as session:
            if item := session.get(Item, item_id):
                return {"id": item.id, "price_cents": item.price_cents}
        raise HTTPException(404)

    return region.get_or_create(f"item:{item_id}", load)


@app.put("/items/{item_id}", status_code=204)
def set_price(item_id: int, price: Price):
    with Session.begin() as session:
        session.execute(update(Item).where(Item.id == item_id).values(price_cents=price.price_cents))
    (delete_after_fills if FIXED else region.delete)(f"item:{item_id}")


def delete_after_fills(key):
    """A fill holds this lock from before its query until after its SET."""
    mutex = region.backend.get_mutex(key)
    mutex.acquire()
    try:
        region.delete(key)
    finally:
        mutex.release()


if __name__ == "__main__":
    Base.metadata.create_all(engine)
    with Session.begin() as session:
        session.add_all(Item(price_cents=100) for _ in range(int(sys.argv[1])))
