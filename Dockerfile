ARG GO_IMAGE=golang:1.27

FROM --platform=$BUILDPLATFORM ${GO_IMAGE} AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=dev
ARG TARGETARCH
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -ldflags "-s -w -X main.release=$VERSION" -o /respguard ./cmd/respguard \
 && mkdir -p -m 1777 /empty/tmp

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
# A long report from scan or rdb spills into /tmp.
COPY --from=build /empty/ /
COPY --from=build /respguard /usr/local/bin/respguard
COPY deploy/container.yml /etc/respguard/respguard.yml
ENV PATH=/usr/local/bin RESPGUARD_CONFIG=/etc/respguard/respguard.yml
USER 65532:65532
EXPOSE 6380 9380
ENTRYPOINT ["/usr/local/bin/respguard"]
CMD ["serve"]
