# make install and make uninstall, with PREFIX and DESTDIR; make man; make deb.

PREFIX ?= /usr/local
INSTALL_ROOT = $(DESTDIR)$(PREFIX)
# A tool finds these at ../lib from its own real path.
MODULES = $(CUDA_MODULE) $(MPI_MODULE)
EXAMPLES := $(wildcard configs/Makefile configs/crontab configs/recipes/*)
MAN_PAGES := $(TOOLS:$(BUILD)/bin/%=$(BUILD)/man/%.1)

.PHONY: man install uninstall deb
man: $(MAN_PAGES)
$(BUILD)/man/%.1: $(BUILD)/bin/%
	$(call step,MAN) $< --help=man >$@

install: all man
	install -D -t '$(INSTALL_ROOT)/bin' $(TOOLS)
	for module in $(MODULES); do \
		if [ -f $$module ]; then install -D -m 644 -t '$(INSTALL_ROOT)/lib' $$module; \
		else rm -f '$(INSTALL_ROOT)'/lib/$${module##*/}; fi || exit; \
	done
	install -D -m 644 -t '$(INSTALL_ROOT)/share/man/man1' $(MAN_PAGES)
	find README.md CHANGELOG.md LICENSE docs cache-format/FORMAT.md -type f | \
		xargs -I{} install -D -m 644 {} '$(INSTALL_ROOT)/share/doc/dit/{}'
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
