# make install and make uninstall, with PREFIX and DESTDIR; make deb.

PREFIX ?= /usr/local
INSTALL_ROOT = $(DESTDIR)$(PREFIX)
# A tool finds these at ../lib from its own real path.
MODULES = $(CUDA_MODULE) $(MPI_MODULE)
EXAMPLES := $(wildcard configs/Makefile configs/crontab configs/recipes/*)

.PHONY: install uninstall deb
install: all man
	install -D -t '$(INSTALL_ROOT)/bin' $(TOOLS)
	for module in $(MODULES); do \
		if [ -f $$module ]; then install -D -m 644 -t '$(INSTALL_ROOT)/lib' $$module; \
		else rm -f '$(INSTALL_ROOT)'/lib/$${module##*/}; fi || exit; \
	done
	install -D -m 644 -t '$(INSTALL_ROOT)/share/man/man1' $(TOOLS:$(BUILD)/bin/%=$(BUILD)/man/%.1)
	install -D -m 644 -t '$(INSTALL_ROOT)/share/doc/dit' README.md CHANGELOG.md LICENSE
	install -D -m 644 -t '$(INSTALL_ROOT)/share/doc/dit/docs' docs/*
	install -D -m 644 -t '$(INSTALL_ROOT)/share/doc/dit/cache-format' cache-format/FORMAT.md
	install -D -m 644 -t '$(INSTALL_ROOT)/share/dit' $(EXAMPLES)

uninstall:
	rm -f $(foreach tool,$(notdir $(TOOLS)),'$(INSTALL_ROOT)/bin/$(tool)' '$(INSTALL_ROOT)/share/man/man1/$(tool).1') \
		$(foreach module,$(notdir $(MODULES)),'$(INSTALL_ROOT)/lib/$(module)')
	rm -rf '$(INSTALL_ROOT)/share/doc/dit' '$(INSTALL_ROOT)/share/dit'

deb: build-deps
	@scripts/install-packages package
	@rm -rf $(BUILD)/deb
	@$(MAKE) $(IN_PARALLEL) --silent install PREFIX=/usr DESTDIR=$(BUILD)/deb/debian/dit
	@scripts/make-deb $(BUILD)/deb $(BUILD)

PLAIN_SUITES += suite/install
suite/install: all man
	$(RUN_SUITE) bats --tap --print-output-on-failure tests/install
