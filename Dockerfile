# Lockstep and helm, with no shell, for a user that is not root: docker build --tag lockstep .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target,sharing=locked \
    cargo build --release --locked && install target/release/lockstep /usr/local/bin/lockstep

# The release and the checksums are those in src/demo/download.rs.
FROM rust:1.95-bookworm AS helm
WORKDIR /helm
RUN set -eu; \
    arch=$(dpkg --print-architecture); \
    case $arch in \
      amd64) sum=f8180838c23d7c7d797b208861fecb591d9ce1690d8704ed1e4cb8e2add966c1 ;; \
      arm64) sum=c0a45e67eef0c7416a8a8c9e9d5d2d30d70e4f4d3f7bea5de28241fffa8f3b89 ;; \
      *) echo "no checksum of helm is known for $arch" >&2; exit 1 ;; \
    esac; \
    curl --fail --silent --show-error --location --output helm.tar.gz "https://get.helm.sh/helm-v3.18.4-linux-$arch.tar.gz"; \
    echo "$sum  helm.tar.gz" | sha256sum --check; \
    tar --extract --no-same-owner --strip-components 1 --file helm.tar.gz

# It has the C library of the build stage's Debian, and the CA certificates that helm needs.
FROM gcr.io/distroless/cc-debian12:nonroot
LABEL org.opencontainers.image.title=lockstep org.opencontainers.image.licenses=Apache-2.0
COPY --from=helm /helm/helm /usr/local/bin/helm
COPY --from=helm /helm/LICENSE /usr/share/doc/helm/LICENSE
COPY --from=build /usr/local/bin/lockstep /usr/local/bin/lockstep
COPY LICENSE /usr/share/doc/lockstep/LICENSE
USER 65532:65532
EXPOSE 8443 8080 8444
ENTRYPOINT ["lockstep"]
CMD ["serve"]
