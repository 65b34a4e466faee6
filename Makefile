PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: config demo ros ros-check test lint score gpu-check

demo: .venv/installed
	$(BIN)/sceneflow demo

ros:
	@scripts/install_ros.sh

# Tries `make ros` on stand-ins for Ubuntu. See docs/development.md.
ros-check:
	scripts/check_install.sh 22.04 $(PYTHON_22_04)
	scripts/check_install.sh 24.04 $(PYTHON_24_04)

test: lint
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# Scores labelled real drives, in a few minutes. SCORE takes the scorer's options. See docs/geometric.md.
DRIVES ?= ../shared/drives
score: .venv/installed-dev
	$(BIN)/python $(DRIVES)/score.py kitti-town kitti-walkers argoverse-city lyft-surround pandaset-downtown $(SCORE)

# The parameter files, from the settings' declarations.
config:
	$(PYTHON) -m sceneflow_perception.ros.settings config

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Installs nothing: it takes .venv if there is one, and else $(PYTHON) as it is. See docs/gpu.md.
GPU_PYTHON ?= $(if $(wildcard $(BIN)/pytest),$(BIN)/python,$(PYTHON))
GPU_OUT ?= build/gpu-check
ON_GPU := TRITON_INTERPRET=0 PYTHONPATH=.:training$${PYTHONPATH:+:$$PYTHONPATH} $(GPU_PYTHON)
GPU_BENCH := $(ON_GPU) -m sceneflow_perception bench --device cuda --estimator camliflow camliflow-s raft-msf --interface api --force

gpu-check:
	@$(ON_GPU) test/support/require_gpu.py
	mkdir -p $(GPU_OUT)
	status=0; \
	$(ON_GPU) -m pytest -rfEsP --junitxml $(GPU_OUT)/tests.xml test/gpu || status=1; \
	for path in plain fast; do $(GPU_BENCH) --gpu-path $$path --json $(GPU_OUT)/$$path.json || status=1; done; \
	exit $$status

# The ROS wheels stand in for a missing ROS 2, and must never shadow a real one.
.venv/installed: setup.py constraints.txt
	$(PYTHON) -m venv $(if $(ROS_DISTRO),--system-site-packages) .venv
	$(PIP) --upgrade pip
	$(PIP) --editable .
ifndef ROS_DISTRO
	$(PIP) --editable '.[ros]' || echo "No ROS 2 wheels for this platform: the live nodes need a ROS 2 install."
endif
	touch $@

.venv/installed-dev: .venv/installed
	$(PIP) --editable '.[dev,train]'
	touch $@
