package shop;

import java.util.UUID;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.cache.autoconfigure.RedisCacheManagerBuilderCustomizer;
import org.springframework.cache.CacheManager;
import org.springframework.cache.annotation.CachingConfigurer;
import org.springframework.cache.interceptor.KeyGenerator;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Profile;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.RedisConnectionFactory;

/** Two profiles, which spring.yaml leaves off. */
@Configuration
class Fixes {
    /** An eviction follows the commit, and the response follows the eviction. */
    @Bean
    @Profile("settings")
    RedisCacheManagerBuilderCustomizer settings(RedisConnectionFactory redis) {
        return builder -> builder.transactionAware()
                .cacheWriter(RedisCacheWriter.create(redis, writer -> writer.immediateWrites()));
    }

    /** The key that a write evicts holds only a version, so a late fill lands under a key that nobody asks for again. */
    @Bean
    @Profile("versions")
    static CachingConfigurer versions(ObjectProvider<CacheManager> caches) {
        return new CachingConfigurer() {
            @Override
            public KeyGenerator keyGenerator() {
                return (target, method, arguments) -> {
                    var cache = caches.getObject().getCache("items");
                    var version = cache.get(arguments[0], String.class);
                    if (version == null) {
                        version = UUID.randomUUID().toString();
                        cache.put(arguments[0], version);
                    }
                    return arguments[0] + ":" + version;
                };
            }
        };
    }
}
