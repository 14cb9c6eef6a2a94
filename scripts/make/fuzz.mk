.PHONY: fuzzers test-fuzz fuzz fuzz-corpus fuzz-coverage

FUZZ_TARGETS := junk greetings cells rings commands gpace classmap frames handshake events relay
FUZZ ?= $(FUZZ_TARGETS)
FUZZ_SECONDS ?= 600
FUZZ_CORPUS := build/fuzz/corpus
BUILD_FUZZERS = make --no-print-directory -s -j$$(nproc) -f tests/fuzz/Makefile

fuzzers: build
	@$(APT) clang libclang-rt-dev llvm xz-utils
	@$(PIP) 'atheris==3.0.*'
	@$(BUILD_FUZZERS)
	@mkdir -p $(FUZZ_CORPUS) && tar -xf tests/fuzz/corpus.tar.xz -C $(FUZZ_CORPUS)

test-fuzz: fuzzers
	$(PYTEST) tests/fuzz

fuzz: fuzzers
	@for target in $(FUZZ); do \
		tests/fuzz/run $$target -max_total_time=$(FUZZ_SECONDS) $(FUZZ_CORPUS)/$$target \
			2> build/fuzz/$$target.log || { tail -60 build/fuzz/$$target.log; exit 1; }; \
		echo "$$target: $$(grep DONE build/fuzz/$$target.log)"; \
	done

# Keeps the inputs that reach an edge that no shorter one does, for `make test` to start from.
fuzz-corpus: fuzzers
	@rm -rf build/fuzz/kept
	@for target in $(FUZZ_TARGETS); do \
		mkdir -p build/fuzz/kept/$$target; \
		tests/fuzz/run $$target -merge=1 -use_counters=0 build/fuzz/kept/$$target \
			$(FUZZ_CORPUS)/$$target 2>&1 | grep 'new files'; \
	done
	tar -cJf tests/fuzz/corpus.tar.xz -C build/fuzz/kept --sort=name --mtime=@0 --owner=0 --group=0 .

# The lines that the corpus reaches, in each file of C.
fuzz-coverage: fuzzers
	@$(BUILD_FUZZERS) OUT=build/fuzz-coverage SANITIZE='-fprofile-instr-generate -fcoverage-mapping'
	@cd build/fuzz-coverage && for program in fuzz-*; do \
		LLVM_PROFILE_FILE=$$program.profraw ./$$program -runs=0 \
			../fuzz/corpus/$${program#fuzz-} 2> /dev/null; \
		objects+=(-object $$program); \
	done && llvm-profdata merge -o all.profdata *.profraw && rm *.profraw && \
	llvm-cov report -instr-profile=all.profdata -show-region-summary=false \
		-ignore-filename-regex='tests/|hypace/(sim|linux)/' "$${objects[@]:1}"

BATCH_TESTS += test-fuzz
