// A shop on go-zero's cached SQL connection. "shop seed N" creates its table with N items.
package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"time"

	"github.com/zeromicro/go-zero/core/conf"
	"github.com/zeromicro/go-zero/core/logx"
	"github.com/zeromicro/go-zero/core/stores/cache"
	"github.com/zeromicro/go-zero/core/stores/postgres"
	"github.com/zeromicro/go-zero/core/stores/redis"
	"github.com/zeromicro/go-zero/core/stores/sqlc"
	"github.com/zeromicro/go-zero/core/stores/sqlx"
	"github.com/zeromicro/go-zero/rest"
	"github.com/zeromicro/go-zero/rest/httpx"
)

type Item struct {
	ID         int64 `db:"id" json:"id"`
	PriceCents int64 `db:"price_cents" json:"price_cents"`
}

type Request struct {
	ID         int64 `path:"id"`
	PriceCents int64 `json:"price_cents,optional"`
}

type Shop struct {
	sqlc.CachedConn
	fixed bool
}

func (s Shop) read(ctx context.Context, r Request) (item Item, err error) {
	key := fmt.Sprint("item:", r.ID)
	if s.fixed {
		if key, err = s.versioned(ctx, key); err != nil {
			return item, err
		}
	}
	err = s.QueryRowCtx(ctx, &item, key, func(ctx context.Context, db sqlx.SqlConn, v any) error {
		return db.QueryRowCtx(ctx, v, "SELECT id, price_cents FROM items WHERE id = $1", r.ID)
	})
	return item, err
}

func (s Shop) write(ctx context.Context, r Request) (Item, error) {
	_, err := s.ExecCtx(ctx, func(ctx context.Context, db sqlx.SqlConn) (sql.Result, error) {
		return db.ExecCtx(ctx, "UPDATE items SET price_cents = $1 WHERE id = $2", r.PriceCents, r.ID)
	}, fmt.Sprint("item:", r.ID))
	return Item(r), err
}

// The key that a write deletes holds only a version, so a late fill lands under a key that nobody asks for again.
func (s Shop) versioned(ctx context.Context, key string) (string, error) {
	var version string
	err := s.GetCacheCtx(ctx, key, &version)
	if errors.Is(err, sqlc.ErrNotFound) {
		version = rand.Text()
		err = s.SetCacheCtx(ctx, key, version)
	}
	return key + ":" + version, err
}

func route(method string, serve func(context.Context, Request) (Item, error)) rest.Route {
	return rest.Route{Method: method, Path: "/items/:id", Handler: func(w http.ResponseWriter, r *http.Request) {
		var request Request
		if err := httpx.Parse(r, &request); err != nil {
			httpx.Error(w, err)
		} else if item, err := serve(r.Context(), request); errors.Is(err, sqlc.ErrNotFound) {
			http.NotFound(w, r)
		} else if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		} else {
			httpx.OkJson(w, item)
		}
	}}
}

func must[T any](value T, err error) T {
	logx.Must(err)
	return value
}

func main() {
	db := postgres.New(os.Getenv("DATABASE_URL"))
	if len(os.Args) == 3 && os.Args[1] == "seed" {
		must(db.Exec("CREATE TABLE items (id integer PRIMARY KEY, price_cents integer NOT NULL)"))
		must(db.Exec("INSERT INTO items SELECT generate_series(1, $1::integer), 100", must(strconv.Atoi(os.Args[2]))))
		return
	}

	address := must(url.Parse(os.Getenv("REDIS_URL")))
	password, _ := address.User.Password()
	store := redis.MustNewRedis(redis.RedisConf{Host: address.Host, Pass: password, Type: redis.NodeType})
	ttl := must(time.ParseDuration(os.Getenv("TTL_SECONDS") + "s"))
	shop := Shop{sqlc.NewNodeConn(db, store, cache.WithExpiry(ttl)), os.Getenv("FIXED") != ""}

	var config rest.RestConf
	conf.MustLoad("config.json", &config, conf.UseEnv())
	server := rest.MustNewServer(config)
	server.AddRoutes([]rest.Route{route(http.MethodGet, shop.read), route(http.MethodPut, shop.write)})
	server.Start()
}
