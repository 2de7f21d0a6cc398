PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: lab setup

lab: setup
	$(BIN)/jupyter lab --ip=127.0.0.1 --allow-root --LabApp.default_url=/lab/tree/notebooks/00_quickstart.ipynb

setup: .venv/installed

.venv/installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -r requirements.txt -e ".[dev]"
	$(BIN)/jupyter trust notebooks/*.ipynb
	touch $@

# The targets below need the full repository.

# A copy of EMOTIC, for the tests and benchmarks that need real images.
DATA ?=

# Each worker has one thread, as small models keep several threads idle.
PARALLEL_PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=4
NBVAL := $(PARALLEL_PYTEST) --dist=loadfile -p nbval_claims --nbval-lax --nbval-current-env
MARKERS ?= not release

.PHONY: test test-package test-lessons test-walkthrough test-release test-assignments lint test-browser test-site test-publish test-colab test-installs test-gpu bench bench-gpu notebooks figures site-tools site colab publish assignments grade

test: test-package test-lessons

test-package: setup
	$(PARALLEL_PYTEST) --dist=loadfile -m "$(MARKERS)" $(if $(DATA),--emotic="$(DATA)")

test-lessons: setup
	$(NBVAL) notebooks/*.ipynb

test-walkthrough: setup
	$(NBVAL) --numprocesses=0 --lesson-data="$(DATA)" notebooks/09_*.ipynb

# Everything that needs no GPU. GALLERY is a directory with a copy of the gallery's files.
test-release: site-tools
	$(MAKE) lint test MARKERS= test-assignments test-browser test-site test-publish test-colab test-installs
	$(if $(DATA),$(NBVAL) --lesson-data="$(DATA)" notebooks/*.ipynb)
	$(if $(GALLERY),$(NBVAL) --lesson-gallery="$(GALLERY)" notebooks/*.ipynb)

test-assignments: setup
	$(BIN)/pytest tests/integration/test_assignments.py

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	npx --yes prettier@3.10.3 --log-level=warn --check "amsa_lib/**/*.{js,css}"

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
	@$(BIN)/python docs/tools/publish.py "$(REPO)" $(if $(EDITION),--out "$(EDITION)") $(if $(HOLD),--hold $(HOLD))

assignments: setup
	$(BIN)/python docs/tools/assignments.py build

grade: setup
	$(if $(SUBMISSIONS),,$(error Give the directory of submissions: make grade SUBMISSIONS=PATH))
	$(BIN)/python docs/tools/assignments.py grade "$(SUBMISSIONS)" $(OPTIONS)
