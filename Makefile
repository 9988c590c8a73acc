PYTHON ?= python3
VENV ?= .venv
WORKERS ?= 2
PACKAGES := models state schema formats engine analysis reports streams cli
BIN := $(abspath $(VENV))/bin

# Without cached bytecode every worker that a test starts would compile PyTorch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint stack dashboards programs kernels

demo: $(VENV)/.installed
	"$(BIN)/ogive" demo

# Kernels and bytecode are compiled first, or each test process would compile its own. Many tests only wait for
# servers, so there are more processes than cores, with one thread each. tests/conftest.py orders the files.
test: $(VENV)/.installed-test
	$(MAKE) --jobs 2 kernels programs $(VENV)/.bytecode
	OMP_NUM_THREADS=1 "$(BIN)/python" -m pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

# The source folders are `ogive.*` only under that name, so mypy sees the checkout through a link.
lint: $(VENV)/.installed-test
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/lint-imports" --no-cache
	"$(BIN)/mypy" deploy grafana
	view=$$(mktemp -d) && trap 'rm -r "$$view"' EXIT && ln -s "$(CURDIR)" "$$view/ogive" && cd "$$view" && \
	"$(BIN)/mypy" --config-file ogive/pyproject.toml --cache-dir "$(CURDIR)/.mypy_cache/source" \
		$(addprefix -p ogive.,$(PACKAGES))

stack: programs
	@exec "$(BIN)/python" -m deploy.stack --workers $(WORKERS) $(ARGS)

dashboards: $(VENV)/.installed-test
	"$(BIN)/python" -m grafana

kernels: $(VENV)/.installed
	"$(BIN)/python" -c "from ogive.engine.warm_up import warm_up; warm_up()"

programs: $(VENV)/.installed
	"$(BIN)/python" -m deploy.programs

# Of just the modules that tests import. If one of those fails, the tests themselves say so.
$(VENV)/.bytecode: $(VENV)/.installed-test
	-"$(BIN)/python" -m pytest --collect-only > /dev/null
	touch $@

# uv is much quicker than pip, but only pip knows of a package mirror set in pip.conf.
install = "$(BIN)/uv" pip install --python "$(BIN)/python" -e $(1) || "$(BIN)/python" -m pip install -e $(1)

$(VENV)/.installed: pyproject.toml | $(VENV)/bin/uv
	$(call install,.)
	touch $@

$(VENV)/.installed-test: $(VENV)/.installed
	$(call install,".[test]")
	touch $@

$(VENV)/bin/uv:
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("Ogive needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv $(VENV)
	"$(BIN)/python" -m pip install --quiet uv
