.PHONY: check-attacks test-attacks tensorflow

QUICK_ATTACKS := tests/attacks/test_formats.py

tensorflow: build
	@$(PIP) --no-compile 'tensorflow-cpu>=2.16'

check-attacks: build
	$(PYTEST) $(QUICK_ATTACKS)

test-attacks: tensorflow
	@$(APT) tcpdump curl
	TF_NUM_INTRAOP_THREADS=1 TF_NUM_INTEROP_THREADS=1 \
		$(PYTEST) tests/attacks $(addprefix --ignore=,$(QUICK_ATTACKS))

CHECKS += check-attacks
TESTS += test-attacks
