PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: lab setup

lab: setup
	$(BIN)/jupyter lab --ip=127.0.0.1 --allow-root --LabApp.default_url=/lab/tree/notebooks/00_quickstart.ipynb

setup: .venv/installed

.venv/installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -r requirements.txt -e ".[dev]"
	touch $@

# The targets below need the full repository.

# A copy of EMOTIC, for the tests and benchmarks that need real images.
DATA ?=

.PHONY: test test-package test-lessons test-assignments lint test-browser test-site test-publish test-colab test-installs test-gpu bench bench-gpu notebooks figures site-tools site colab publish assignments grade

test: test-package test-lessons

test-package: setup
	$(BIN)/pytest $(if $(DATA),--emotic="$(DATA)")

test-lessons: setup
	$(BIN)/pytest -p nbval_claims --nbval-lax --nbval-current-env notebooks/*.ipynb

test-assignments: setup
	$(BIN)/pytest tests/integration/test_assignments.py

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test-browser: setup
	$(BIN)/pytest tests/integration/test_browser.py tests/integration/test_explorer_browser.py

test-site: site
	$(BIN)/pytest tests/integration/test_site.py

test-publish test-colab: test-%: site-tools
	$(BIN)/pytest tests/integration/test_$*.py

test-installs test-gpu: test-%: setup
	$(BIN)/pytest tests/integration/test_$*.py

bench: setup
	AMSA_DEVICE=cpu CUDA_VISIBLE_DEVICES= $(BIN)/python benchmarks/speed.py "$(or $(DATA),$(AMSA_DATA))" $(JOBS)

bench-gpu: setup
	AMSA_DEVICE=cuda $(BIN)/python benchmarks/speed.py "$(or $(DATA),$(AMSA_DATA))" $(or $(JOBS),step scoring)

notebooks: setup
	$(BIN)/python docs/tools/refresh.py notebooks/*.ipynb

figures: setup
	$(BIN)/python figures/draw.py

site-tools: setup
	$(BIN)/pip install -q -e ".[site]"

site: site-tools
	$(BIN)/sphinx-build --fail-on-warning --nitpicky --fresh-env -q -c docs/tools . build/site

colab: setup
	$(BIN)/python docs/tools/stamp.py "$(or $(REPO),$(shell git remote get-url origin))"

publish: site-tools
	@$(BIN)/python docs/tools/publish.py "$(REPO)" $(if $(EDITION),--out "$(EDITION)")

assignments: setup
	$(BIN)/python docs/tools/assignments.py build

grade: setup
	$(if $(SUBMISSIONS),,$(error Give the directory of submissions: make grade SUBMISSIONS=PATH))
	$(BIN)/python docs/tools/assignments.py grade "$(SUBMISSIONS)" $(OPTIONS)
