# A tag such as v0.1.0 makes a draft release for x86-64 Linux. Tag only what has passed tests/run and tests/install.
name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

jobs:
  build:
    # The oldest runner, since the binary needs a glibc as new as its builder's.
    runs-on: ubuntu-22.04
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Build
        run: |
          rustup toolchain install 1.95 --profile minimal
          rustup override set 1.95
          cargo build --release --locked
          test "$(target/release/egressd --version)" = "egressd ${GITHUB_REF_NAME#v}"
      - name: Package
        run: deploy/release target/release/egressd dist
      - name: Try the package
        run: |
          sudo apt-get update -q
          sudo apt-get install -qy ./dist/*.deb
          egressd selftest
          sudo systemctl start egressd
          curl --fail --retry 10 --retry-all-errors http://127.0.0.1:9128/readyz
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  # Apart, so that no dependency's build script runs beside a token that can write.
  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes ./*
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
