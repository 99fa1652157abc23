package shop;

import java.io.Serializable;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.stereotype.Service;
import org.springframework.transaction.annotation.Transactional;

@Service
public class Items {
    public record Item(int id, int priceCents) implements Serializable {}

    private final JdbcClient db;

    Items(JdbcClient db) {
        this.db = db;
    }

    @Cacheable("items")
    public Item find(int id) {
        return db.sql("SELECT id, price_cents FROM items WHERE id = ?").param(id).query(Item.class).optional().orElse(null);
    }

    @Transactional
    @CacheEvict(cacheNames = "items", key = "#id")
    public void setPrice(int id, int priceCents) {
        db.sql("UPDATE items SET price_cents = ? WHERE id = ?").params(priceCents, id).update();
    }
}
