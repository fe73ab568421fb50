name: wheels

on:
  push:
    tags: ["v*"]
  pull_request:
    paths: [".github/workflows/wheels.yml", "pyproject.toml", "**/Cargo.toml", "Cargo.lock"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  # The extension uses Python's stable ABI, so one wheel a platform serves 3.11 and later.
  wheel:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15, target: universal2-apple-darwin }
          - { runner: windows-2022, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          manylinux: "2_28"
          args: --release --locked --out dist
      - uses: actions/upload-artifact@v7
        with:
          name: wheel-${{ matrix.target }}
          path: dist
          if-no-files-found: error

  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          args: --out dist
      - uses: actions/upload-artifact@v7
        with:
          name: sdist
          path: dist
          if-no-files-found: error

  # Installs what was built, on the oldest Python that is supported and on the newest stable one.
  use:
    needs: [wheel, sdist]
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.x"]
        build:
          - { runner: ubuntu-24.04, artifact: wheel-x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, artifact: wheel-aarch64-unknown-linux-gnu }
          - { runner: macos-15, artifact: wheel-universal2-apple-darwin }
          - { runner: windows-2022, artifact: wheel-x86_64-pc-windows-msvc }
          - { runner: ubuntu-24.04, artifact: sdist }
    runs-on: ${{ matrix.build.runner }}
    steps:
      # Without the sources, a file that the package lacks cannot be found elsewhere.
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
          sparse-checkout: examples
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
          check-latest: true
      - uses: actions/download-artifact@v8
        with:
          name: ${{ matrix.build.artifact }}
          path: dist
      - name: Install the package and use it
        shell: bash
        run: |
          python -m pip install dist/*
          python examples/demo.py
          fdvf-fast simulate examples/subscription.pomdp --episodes 5000 --horizon 10 -o log.csv
          fdvf-fast compare log.csv --target examples/support_first.csv --report report.html
