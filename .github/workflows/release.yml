# A tag such as v0.1.0 publishes the image, the binaries and the chart.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  version:
    runs-on: ubuntu-24.04
    outputs:
      image: ${{ steps.name.outputs.image }}
    steps:
      - uses: actions/checkout@v6
      - name: Check that the tag is the version of the crate and the chart
        run: |
          grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
          grep -Fx "version: ${GITHUB_REF_NAME#v}" deploy/chart/Chart.yaml
          grep -Fx "appVersion: ${GITHUB_REF_NAME#v}" deploy/chart/Chart.yaml
      - id: name
        run: echo "image=ghcr.io/${GITHUB_REPOSITORY,,}" >> "$GITHUB_OUTPUT"

  binaries:
    needs: version
    strategy:
      matrix:
        include:
          # The container has an older glibc than the runner, so that the binary also runs on older systems.
          - {runner: ubuntu-24.04, container: "rust:1-bookworm", platform: linux-amd64}
          - {runner: ubuntu-24.04-arm, container: "rust:1-bookworm", platform: linux-arm64}
          - {runner: macos-15, container: "", platform: darwin-arm64}
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    steps:
      - uses: actions/checkout@v6
      - run: rustup toolchain install stable --profile minimal
      - run: cargo +stable build --release --locked --bin fleetcast
      - run: tar -czf "fleetcast-$GITHUB_REF_NAME-${{ matrix.platform }}.tar.gz" LICENSE -C target/release fleetcast
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.platform }}
          path: "*.tar.gz"

  images:
    needs: version
    permissions:
      contents: read
      packages: write
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, arch: amd64}
          - {runner: ubuntu-24.04-arm, arch: arm64}
    runs-on: ${{ matrix.runner }}
    env:
      IMAGE: ${{ needs.version.outputs.image }}
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v6
      - run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
        env:
          TOKEN: ${{ github.token }}
      - run: docker buildx build --push --tag "$IMAGE:${GITHUB_REF_NAME#v}-$ARCH" .

  publish:
    needs: [version, binaries, images]
    permissions:
      contents: write
      packages: write
    runs-on: ubuntu-24.04
    env:
      IMAGE: ${{ needs.version.outputs.image }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v6
      - uses: actions/download-artifact@v8
        with:
          path: dist
          merge-multiple: true
      - name: Join the images under one tag
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          tag="$IMAGE:${GITHUB_REF_NAME#v}"
          docker buildx imagetools create --tag "$tag" "$tag-amd64" "$tag-arm64"
      - name: Package the chart with that image
        run: |
          sed -i -e "s|^  repository: .*|  repository: $IMAGE|" -e '/No image is published/d' deploy/chart/values.yaml
          helm package deploy/chart --destination dist
      - name: Make the release
        working-directory: dist
        run: |
          sha256sum -- *.tar.gz *.tgz > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes ./*
