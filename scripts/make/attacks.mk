.PHONY: attack-tools tensorflow check-attacks test-models test-attacks reproduce bench-attacks

QUICK_ATTACKS := tests/attacks/test_formats.py
MODEL_TESTS := $(addprefix tests/attacks/test_,audit.py models.py simulate.py)
WANG := $(or $(PACER_DATA),../shared/data)/traces/wang14_20x90.tar.xz
# Classifiers for `make reproduce`, and further flags, such as the names of experiments.
MODELS ?= kfp,cnn
REPRODUCE ?=

attack-tools: build nginx-module
	@$(APT) curl iproute2 openssl procps python3.11-doc tcpdump util-linux

tensorflow: build
	@$(PIP) --no-compile 'tensorflow-cpu>=2.16'

check-attacks: build
	$(PYTEST) $(QUICK_ATTACKS)

# On so little data, TensorFlow's threads only wait for each other.
test-models: tensorflow
	TF_NUM_INTRAOP_THREADS=1 TF_NUM_INTEROP_THREADS=1 $(PYTEST) $(MODEL_TESTS)

test-attacks: attack-tools
	$(PYTEST) tests/attacks $(addprefix --ignore=,$(QUICK_ATTACKS) $(MODEL_TESTS))

reproduce: attack-tools tensorflow
	PYTHONPATH=scripts python -m reproduce --model $(MODELS) $(REPRODUCE)

# Undefended traces leak, so the audit's status is 1.
bench-attacks: tensorflow
	scripts/bench-load $(WANG)
	pacer audit $(WANG) --model all || test $$? = 1

CHECKS += check-attacks
LIVE_TESTS += test-attacks
BATCH_TESTS += test-models
