# A tag vX.Y.Z publishes binaries and the chart as a release of this repository, and the image in its container registry.
name: release
on:
  push:
    tags: ["v[0-9]*"]
permissions:
  contents: read
jobs:
  version:
    runs-on: ubuntu-24.04
    outputs:
      image: ${{ steps.name.outputs.image }}
    steps:
    - uses: actions/checkout@v4
      with: {persist-credentials: false}
    - name: Check that the tag is the crate's version
      run: grep --line-regexp --fixed-strings "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
    - id: name
      run: echo "image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}" >> "$GITHUB_OUTPUT"

  test:
    needs: version
    uses: ./.github/workflows/test.yaml

  binary:
    needs: test
    strategy:
      matrix:
        include:
        # The older Ubuntu, so that the binaries ask for an older C library.
        - {runner: ubuntu-22.04, platform: linux-amd64}
        - {runner: ubuntu-22.04-arm, platform: linux-arm64}
        - {runner: macos-15, platform: darwin-arm64}
    runs-on: ${{ matrix.runner }}
    env:
      PLATFORM: ${{ matrix.platform }}
    steps:
    - uses: actions/checkout@v4
      with: {persist-credentials: false}
    - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
    - run: cargo build --release --locked
    - run: tar -czf "lockstep-${GITHUB_REF_NAME#v}-$PLATFORM.tar.gz" LICENSE -C target/release lockstep
    - uses: actions/upload-artifact@v4
      with:
        name: binary-${{ matrix.platform }}
        path: lockstep-*.tar.gz

  image:
    needs: [version, test]
    strategy:
      matrix:
        include:
        - {runner: ubuntu-24.04, arch: amd64}
        - {runner: ubuntu-24.04-arm, arch: arm64}
    runs-on: ${{ matrix.runner }}
    permissions: {contents: read, packages: write}
    env:
      IMAGE: ${{ needs.version.outputs.image }}-${{ matrix.arch }}
    steps:
    - uses: actions/checkout@v4
      with: {persist-credentials: false}
    - run: docker build --tag "$IMAGE" --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
    - run: docker run --rm --read-only "$IMAGE" --version
    - env:
        GH_TOKEN: ${{ github.token }}
      run: |
        docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
        docker push "$IMAGE"

  publish:
    needs: [version, binary, image]
    runs-on: ubuntu-24.04
    permissions: {contents: write, packages: write}
    env:
      IMAGE: ${{ needs.version.outputs.image }}
      GH_TOKEN: ${{ github.token }}
    steps:
    - uses: actions/checkout@v4
      with: {persist-credentials: false}
    - uses: actions/download-artifact@v4
      with: {pattern: binary-*, merge-multiple: true, path: dist}
    - name: Give both architectures one name
      run: |
        docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
        docker buildx imagetools create --tag "$IMAGE" "$IMAGE-amd64" "$IMAGE-arm64"
    - name: Package the chart, with that image as its default
      run: |
        sed --in-place "s|^image: \"\"|image: $IMAGE|" manifests/chart/values.yaml
        helm package manifests/chart --destination dist
    - working-directory: dist
      run: |
        sha256sum -- *gz > SHA256SUMS
        gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes --notes "Image: $IMAGE" -- *
