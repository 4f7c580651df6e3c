FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --bin fleetcast && cp target/release/fleetcast /fleetcast

# The C library and CA certificates, with no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /fleetcast /usr/local/bin/fleetcast
COPY LICENSE /usr/share/licenses/fleetcast/LICENSE
# A number, so that the kubelet can tell that it is not root.
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/fleetcast"]
CMD ["run", "--http-addr=:8080"]
