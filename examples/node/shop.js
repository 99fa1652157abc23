import { randomUUID } from "node:crypto";
import KeyvRedis from "@keyv/redis";
import { createCache } from "cache-manager";
import express from "express";
import { Keyv } from "keyv";
import pg from "pg";

const { DATABASE_URL, REDIS_URL, TTL_SECONDS, PORT, FIXED } = process.env;
const db = new pg.Pool({ connectionString: DATABASE_URL }).on("error", console.error);
const cache = createCache({ stores: [new Keyv({ store: new KeyvRedis(REDIS_URL) })], ttl: TTL_SECONDS * 1000 });
const app = express().use(express.json());

// The key that a write deletes holds only a version, so a late fill lands under a key that nobody asks for again.
async function versioned(key) {
  const version = (await cache.get(key)) ?? (await cache.set(key, randomUUID()));
  return `${key}:${version}`;
}

app.get("/items/:id", async (request, response) => {
  const key = `item:${request.params.id}`;
  const item = await cache.wrap(FIXED ? await versioned(key) : key, async () => {
    const { rows } = await db.query("SELECT id, price_cents FROM items WHERE id = $1", [request.params.id]);
    return rows[0];
  });
  if (item) response.json(item);
  else response.sendStatus(404);
});

app.put("/items/:id", async (request, response) => {
  await db.query("UPDATE items SET price_cents = $1 WHERE id = $2", [request.body.price_cents, request.params.id]);
  await cache.del(`item:${request.params.id}`);
  response.sendStatus(204);
});

app.listen(PORT, "127.0.0.1");
