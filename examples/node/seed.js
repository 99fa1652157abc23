// Creates the table, with as many items as the argument says.
import pg from "pg";

const db = new pg.Pool({ connectionString: process.env.DATABASE_URL });
await db.query("CREATE TABLE items (id integer PRIMARY KEY, price_cents integer NOT NULL)");
await db.query("INSERT INTO items SELECT generate_series(1, $1::integer), 100", [process.argv[2]]);
await db.end();
