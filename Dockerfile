# docker build -t longhaul --build-arg VERSION=1.2.3 --build-arg COMMIT=$(git rev-parse HEAD) .
FROM --platform=$BUILDPLATFORM golang:1.26-alpine AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY cmd cmd
COPY internal internal
ARG TARGETOS TARGETARCH VERSION COMMIT
RUN --mount=type=cache,target=/root/.cache/go-build \
    node=github.com/longhaul-mq/longhaul/internal/node && \
    mkdir -p /out/data /out/keys && \
    CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -buildvcs=false \
        -ldflags "-s -w -X $node.releaseVersion=$VERSION -X $node.releaseCommit=$COMMIT" -o /out/longhaul ./cmd/longhaul

# Alpine brings the public authorities, for S3 and OpenID Connect, and cat, to read credentials out.
FROM alpine:3.22
COPY --from=build /out/longhaul /usr/local/bin/longhaul
COPY LICENSE /usr/share/licenses/longhaul/LICENSE
# A new named volume takes the owner of the directory that it covers.
COPY --from=build --chown=65532:65532 /out/data /data
COPY --from=build --chown=65532:65532 /out/keys /keys
USER 65532:65532
ENV LONGHAUL_DATA_DIR=/data
VOLUME /data
EXPOSE 6651 8443 7650
ENTRYPOINT ["longhaul"]
CMD ["standalone", "--secure", "--advertise", "localhost"]
