# Spring Boot with evictions that follow the commit and are waited for.
setup: make -s && java -jar target/shop.jar seed $KEYS
start: java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xmx256m -jar target/shop.jar
env: {SPRING_PROFILES_ACTIVE: settings}
truth: {table: items, key: id, column: price_cents}
read: {method: GET, path: "/items/{key}", value: price_cents}
write: {method: PUT, path: "/items/{key}", json: {price_cents: "{value}"}}
