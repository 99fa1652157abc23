target/shop.jar: pom.xml $(shell find src -type f)
	mvn --quiet --batch-mode package
	touch $@
