---
name: test

"on":
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  quick:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    strategy:
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: scripts/test
        env:
          KBFLEET_PYTHON: ${{ matrix.python }}

  lab:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        suite: [lab, operations]
    steps:
      - uses: actions/checkout@v4
      - run: scripts/test --${{ matrix.suite }}
      - if: failure()
        run: sudo sh -c 'tail -n 200 /var/lib/kblab/logs/*'
