name: CI

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        part: [lint, tests, wheels, python3.12, python3.13, velas, wine] # all of `.ci/run --all`
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.11"
      - name: Allow the network namespace that the Action's test runs in
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Check out the public models and their reference figures
        if: vars.CORPUS_REPOSITORY != ''
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ vars.CORPUS_REPOSITORY }}
          path: .corpus
          persist-credentials: false
      - run: bash .ci/run "$PART"
        env:
          PART: ${{ matrix.part }}
          MLIA_GATE_CORPUS: ${{ vars.CORPUS_REPOSITORY != '' && format('{0}/.corpus', github.workspace) || '' }}

  platform:
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        runner: [windows-latest, macos-latest]
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.12"
      - run: python -m pip install ".[test]"
      - run: pytest -q tests/platforms tests/commands/test_init_applications.py
        env:
          PYTHONUTF8: "1"
