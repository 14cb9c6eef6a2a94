.PHONY: check-engine test-engine engine-test

ENGINE_SLOW := secrets_do_not or nor_across or are_replaced or flood or goes_back or links_two or nor_with_any or changes_the_trace or cover_shows or chaos or lying_peer \
	or lossy_path or wild_replies

engine-test: build
	@$(NINJA) tests/engine/engine-test

check-engine: engine-test
	$(PYTEST) tests/engine -k 'not ($(ENGINE_SLOW) or planted)'

build/sanitized/build.ninja: | $(VENV)/ready
	meson setup build/sanitized -Dtests=true -Db_sanitize=address,undefined \
		-Dc_args=-fno-sanitize-recover=all >/dev/null

test-engine: engine-test build/sanitized/build.ninja
	$(PYTEST) tests/engine -k '$(ENGINE_SLOW) or planted'
	@ninja -C build/sanitized --quiet tests/engine/engine-test
	ENGINE_BUILD=sanitized $(PYTEST) tests/engine -k test_scenario

CHECKS += check-engine
BATCH_TESTS += test-engine
