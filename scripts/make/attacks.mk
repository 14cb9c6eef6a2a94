.PHONY: attack-tools tensorflow check-attacks test-models test-attacks reproduce
.PHONY: attack-table bench-attacks

QUICK_ATTACKS := tests/attacks/test_formats.py
MODEL_TESTS := $(addprefix tests/attacks/test_,audit.py bench.py comfort.py models.py simulate.py)
WANG := $(or $(PACER_DATA),../shared/data)/traces/wang14_20x90.tar.xz
# Classifiers for `make reproduce`, and further flags, such as the names of experiments.
MODELS ?= kfp,cnn
REPRODUCE ?=
# tensorflow[and-cuda] for a GPU.
TENSORFLOW ?= tensorflow-cpu

attack-tools: build nginx-module
	@$(APT) curl iproute2 openssl procps python3.11-doc tcpdump util-linux

tensorflow: build
	@$(PIP) --no-compile '$(TENSORFLOW)>=2.16'

check-attacks: build
	$(PYTEST) $(QUICK_ATTACKS)

# On so little data, TensorFlow's threads only wait for each other.
test-models: tensorflow
	TF_NUM_INTRAOP_THREADS=1 TF_NUM_INTEROP_THREADS=1 $(PYTEST) $(MODEL_TESTS)

test-attacks: attack-tools
	$(PYTEST) tests/attacks $(addprefix --ignore=,$(QUICK_ATTACKS) $(MODEL_TESTS))

reproduce: attack-tools tensorflow
	PYTHONPATH=scripts python -m reproduce --model $(MODELS) $(REPRODUCE)

# Recordings and trainings that are done are kept, so it resumes where it was interrupted.
attack-table: attack-tools tensorflow
	PYTHONPATH=scripts python -m reproduce --keep --no-control --model all $(REPRODUCE) tor pages wide
	@cat build/reproduce/table.md

bench-attacks: build
	scripts/bench-load $(WANG)

CHECKS += check-attacks
LIVE_TESTS += test-attacks
BATCH_TESTS += test-models
