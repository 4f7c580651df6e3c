name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: rustup toolchain install stable --profile minimal --component clippy,rustfmt
      - uses: actions/cache@v5
        with:
          # The last one holds the sandbox's Kubernetes programs.
          path: |
            ~/.cargo/registry
            target
            ~/.cache/fleetcast
          key: ci-${{ hashFiles('Cargo.lock', 'actors/src/sandbox/install/**') }}
          restore-keys: ci-
      - run: .ci/run

  dependencies:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: rustup toolchain install stable --profile minimal
      - run: cargo install --locked cargo-deny --version 0.19.0
      # Not `advisories`: a new advisory would fail changes that have nothing to do with it.
      - run: cargo deny --locked check licenses bans sources
