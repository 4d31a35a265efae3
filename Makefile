# Shortcuts for Meson, which does the building.
#
#   make         builds into build/, for every card, and installs nothing
#   make demo    sets up what is missing, builds, and runs `voxen demo`
#   make test    sets up what is missing, builds, and runs every test
#   make docs    builds the manual and the reference as a site, in build/manual/
#   make results rewrites the manual's tables and plot from docs/results.toml
#   make lint    checks the sources with clang-format, clang-tidy, ruff and mypy
#   make format  rewrites the sources with clang-format and ruff
#   make clean   removes build/
#
# If a target other than the first makes build/, that has code only for this machine's cards, and PTX.
# OPTIONS go to Meson: make OPTIONS=-Dcuda=disabled
# PYTHON is the interpreter of the Python tests. If it is empty, they are left out.

BUILD = build
OPTIONS =
PYTHON = $(CURDIR)/build-python/bin/python
CHECKS = -Dio=enabled -Dtests=enabled -Dpython=$(PYTHON)

# Reaches the packages that tools/setup unpacks when it may not install them.
ENV = [ ! -f build-deps/env ] || . build-deps/env;

# Meson is told of options only when they change, since that makes it configure again.
define configure
@$(ENV) command -v meson >/dev/null || { echo "Meson is missing: run tools/setup" >&2; exit 1; }
@$(ENV) if [ ! -f $(BUILD)/build.ninja ]; then \
    meson setup $(BUILD) $(if $(findstring every_card,$(1) $(OPTIONS)),,-Devery_card=false) $(1) $(OPTIONS); \
elif ! grep -qsxFe "$(1) $(OPTIONS)" $(BUILD)/options; then \
    meson setup --reconfigure $(BUILD) $(1) $(OPTIONS); \
fi && echo "$(1) $(OPTIONS)" >$(BUILD)/options
endef

.PHONY: all demo test docs results lint format clean
.NOTPARALLEL:

all:
	$(call configure,-Devery_card=true)
	@$(ENV) ninja -C $(BUILD)

demo:
	@tools/setup build laz
	$(call configure,-Dio=enabled)
	@$(ENV) ninja -C $(BUILD) voxen
	@$(ENV) $(BUILD)/voxen demo

test:
	@tools/setup test laz
	@$(if $(filter $(CURDIR)/%,$(PYTHON)),tools/setup-python)
	$(call configure,$(CHECKS))
	@$(ENV) ninja -C $(BUILD)
	@$(ENV) meson test -C $(BUILD) --no-rebuild --verbose

docs:
	@tools/setup test docs
	@tools/setup-python
	$(call configure,$(CHECKS))
	@$(ENV) ninja -C $(BUILD) python/site
	@$(ENV) PYTHONPATH=$(abspath $(BUILD))/python/site $(PYTHON) -m sphinx -q -W -E \
	    -c docs/site -d $(BUILD)/manual-cache . $(BUILD)/manual
	@echo "The manual is at $(BUILD)/manual/index.html"

results:
	python3 tools/dev/results.py
	@tools/setup plot
	@$(ENV) tools/dev/plot-performance

lint:
	@tools/setup test lint
	@tools/setup-python
	$(call configure,$(CHECKS))
	@$(ENV) tools/dev/lint $(BUILD)

format:
	@tools/setup lint
	@tools/setup-python
	@$(ENV) tools/dev/lint --format

clean:
	rm -rf $(BUILD)
