# From the project's root: docker build -f deploy/Dockerfile -t ratelimitd .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION=dev
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath \
      -ldflags "-s -w -X github.com/ratelimitd/ratelimitd/internal/daemon.version=$VERSION" -o /out/bin/ratelimitd ./cmd/ratelimitd \
    && ln -s ratelimitd /out/bin/ratelimit \
    && mkdir /data

# Only the embedded store writes files, and only in /var/lib/ratelimitd, so the root can be
# read-only. Without Redis, mount a volume there to keep plans, bans and long counters.
FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/ /
# A new named volume takes its owner from this folder.
COPY --from=build --chown=65534:65534 /data /var/lib/ratelimitd
USER 65534:65534
ENV PATH=/bin RATELIMITD_GRPC_ADDR=:8081 RATELIMITD_HTTP_ADDR=:8080 RATELIMITD_DATA_DIR=/var/lib/ratelimitd
EXPOSE 8080 8081
# The arguments may be a command, such as `validate /rules` or `/bin/ratelimit`. Without one,
# this runs drop-in mode in envoyproxy/ratelimit's environment, and otherwise `serve`.
ENTRYPOINT ["/bin/ratelimitd", "entrypoint"]
