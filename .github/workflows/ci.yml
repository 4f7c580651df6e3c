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
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install stable --profile minimal --component clippy,rustfmt
      - uses: actions/cache@v4
        with:
          # The last one holds the sandbox's Kubernetes programs.
          path: |
            ~/.cargo/registry
            target
            ~/.cache/fleetcast
          key: ci-${{ hashFiles('Cargo.lock', 'actors/src/sandbox/install/**') }}
          restore-keys: ci-
      - run: .ci/run
