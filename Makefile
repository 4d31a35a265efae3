# Shortcuts for Meson, which does the building.
#
#   make         builds into build/ and installs nothing
#   make demo    sets up what is missing, builds, and runs `voxen demo`
#   make test    sets up what is missing, builds, and runs every test
#   make lint    checks the sources with clang-format, clang-tidy, ruff and mypy
#   make format  rewrites the sources with clang-format and ruff
#   make clean   removes build/
#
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
    meson setup $(BUILD) $(1) $(OPTIONS); \
elif [ -n "$(strip $(1) $(OPTIONS))" ] && ! grep -qsxFe "$(1) $(OPTIONS)" $(BUILD)/options; then \
    meson setup --reconfigure $(BUILD) $(1) $(OPTIONS); \
fi && echo "$(1) $(OPTIONS)" >$(BUILD)/options
endef

.PHONY: all demo test lint format clean
.NOTPARALLEL:

all:
	$(call configure,)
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
