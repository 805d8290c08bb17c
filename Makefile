PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test gpu-check

install: .venv/installed

.venv/installed: pyproject.toml .python-version
	@sh tools/create_venv.sh
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/python tools/main.py --cfg cfgs/demo/pointmda.yaml
	$(BIN)/pointmda predict examples/chair.off

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2
	@$(BIN)/python -m compileall -q pointmda_plugin # once, instead of in each subprocess of the tests
	$(BIN)/python -m pytest -q -n 2 --dist worksteal

# Needs the host's extension (docs/gpu.md). PYTHON is used as it is if it has the dependencies.
gpu-check:
	@python=$(PYTHON); \
	$$python -c "import hypothesis, pytest, pointmda_plugin.training.trainer" 2>/dev/null \
		|| { $(MAKE) install && python=$(BIN)/python; } || exit; \
	$$python -m pytest -q -m cuda; tested=$$?; \
	$$python tools/gpu_check.py $(if $(DATA),--data $(DATA)) $(if $(EPOCHS),--epochs $(EPOCHS)) \
		&& exit $$tested
