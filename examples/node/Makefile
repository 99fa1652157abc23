node_modules/.installed: package-lock.json
	npm ci --loglevel=error
	touch $@
