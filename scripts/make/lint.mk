.PHONY: lint lint-python lint-c lint-shell tidy format

TRACKED = git ls-files --cached --others --exclude-standard

lint: lint-python lint-c lint-shell

lint-python: build
	ruff check --quiet .
	ruff format --quiet --check .
	mypy

lint-c:
	@$(APT) clang-format git
	$(TRACKED) '*.c' '*.h' | xargs -r clang-format --dry-run --Werror

lint-shell:
	@$(APT) shellcheck git
	git grep -lIE '^#!.*\b(ba)?sh$$' | xargs -r shellcheck -x

# Covers all that meson builds. Code that needs other headers is checked by its own target.
tidy: build
	@$(APT) clang-tidy
	run-clang-tidy -quiet -p build/meson -extra-arg=-Wno-unknown-warning-option \
		> build/tidy.log 2>&1 || { grep -A3 -E 'error|warning:' build/tidy.log; false; }

format: $(VENV)/ready
	@$(APT) clang-format
	ruff check --quiet --fix-only .
	ruff format --quiet .
	$(TRACKED) '*.c' '*.h' | xargs -r clang-format -i

CHECKS += lint
BATCH_TESTS += tidy
