package shop;

import org.springframework.http.ResponseEntity;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PutMapping;
import org.springframework.web.bind.annotation.RequestBody;
import org.springframework.web.bind.annotation.RestController;

@RestController
class ItemController {
    record Price(int priceCents) {}

    private final Items items;

    ItemController(Items items) {
        this.items = items;
    }

    @GetMapping("/items/{id}")
    ResponseEntity<Items.Item> read(@PathVariable int id) {
        return ResponseEntity.ofNullable(items.find(id));
    }

    @PutMapping("/items/{id}")
    void write(@PathVariable int id, @RequestBody Price price) {
        items.setPrice(id, price.priceCents());
    }
}
