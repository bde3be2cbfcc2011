# The image that the Kubernetes examples name. From the repository's root:
#   docker build -f deploy/Dockerfile -t tensorweir:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin weir

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /src/target/release/weir /usr/local/bin/weir
USER 65532:65532
ENTRYPOINT ["weir"]
