package shop;

import java.net.URI;
import javax.sql.DataSource;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.boot.jdbc.DataSourceBuilder;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.annotation.Bean;
import org.springframework.jdbc.core.simple.JdbcClient;

/** A shop on Spring's cache annotations. With the arguments "seed N" it creates its table with N items. */
@SpringBootApplication
@EnableCaching
public class Shop {
    public static void main(String[] args) {
        if (args.length == 2 && args[0].equals("seed")) {
            var db = JdbcClient.create(dataSource());
            db.sql("CREATE TABLE items (id integer PRIMARY KEY, price_cents integer NOT NULL)").update();
            db.sql("INSERT INTO items SELECT generate_series(1, ?), 100").param(Integer.parseInt(args[1])).update();
        } else {
            SpringApplication.run(Shop.class, args);
        }
    }

    /** JDBC does not take a user and a password in front of the host. */
    @Bean
    static DataSource dataSource() {
        var url = URI.create(System.getenv("DATABASE_URL"));
        var login = url.getUserInfo().split(":", 2);
        return DataSourceBuilder.create()
                .url("jdbc:postgresql://" + url.getHost() + ":" + url.getPort() + url.getPath())
                .username(login[0])
                .password(login[1])
                .build();
    }
}
