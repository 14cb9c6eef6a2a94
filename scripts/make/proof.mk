.PHONY: proof proof-coq proof-model

FORMAL := build/formal

# Coq writes beside its sources, so it works on a copy.
proof-coq:
	@$(APT) coq
	@mkdir -p $(FORMAL)
	@cd formal && cp -pu --parents _CoqProject *.v */*.v tie/*.ml $(CURDIR)/$(FORMAL)
	@cd $(FORMAL) && coq_makefile -f _CoqProject -o Makefile && $(MAKE) -s -j$$(nproc)

proof-model: proof-coq
	@cd $(FORMAL)/tie && coqc -q -R .. Pacer Extract.v && \
		ocamlfind ocamlopt -alert -deprecated \
		$$(ocamlfind ocamldep -sort *.mli *.ml) -o compare

proof: build proof-model
	@$(APT) valgrind
	$(PYTEST) tests/formal --capture=no

BATCH_TESTS += proof
