name: test
on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
    - uses: actions/checkout@v4
      with: {persist-credentials: false}
    - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup default 1.95
    - uses: Swatinem/rust-cache@v2
    # The tests install their control planes with it.
    - uses: mamba-org/setup-micromamba@v2
    - run: .ci/run
    - if: failure()
      uses: actions/upload-artifact@v4
      with: {name: fleet-logs, path: target/tmp/fleets/*/*/logs}

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
    - uses: actions/checkout@v4
      with: {persist-credentials: false}
    - run: docker build --tag lockstep:test .
    - name: Run both programs as a Pod would
      run: |
        docker run --rm --read-only --cap-drop ALL lockstep:test --version
        docker run --rm --read-only --cap-drop ALL --entrypoint helm lockstep:test version
