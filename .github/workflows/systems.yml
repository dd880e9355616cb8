# The core of the suite on each system. `.ci/run` runs all of it, on Linux.
name: Systems

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: requirements-dev.txt
      - run: python -m pip install -r requirements-dev.txt -e .
      - name: Locks, processes and paths; test, gate, train and adopt; the library and the APIs
        run: >-
          python -m pytest -n auto
          tests/systems
          tests/faults/test_leftovers.py
          tests/graders/test_text_graders.py
          tests/readers/test_native_cases.py
          tests/session/test_case_items.py
          tests/suites/test_sources.py
          tests/gate/test_gate_verdicts.py
          tests/training/test_train_end_to_end.py
          tests/shipping/test_adopt.py
          tests/library/test_python_api.py
          tests/backends/test_apps.py
          tests/backends/test_hosted_messages.py
          tests/backends/test_hosted_replies.py
          tests/rollouts/test_hosted_runs.py
          tests/rollouts/test_store_use.py
          tests/graders/test_child_processes.py
          tests/sleep/test_schedule.py
          tests/sleep/test_launchd.py
