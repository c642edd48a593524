VERSION   ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
PACKAGES  ?= ./...
TESTFLAGS ?=
# For test-servers: programs, or conda-forge packages as name=version.
SERVERS   ?= redis-server=6.2 redis-server=8 valkey-server=9

BUILD  = CGO_ENABLED=0 go build -trimpath -ldflags '-s -w -X main.release=$(VERSION)'
SHA256 = $(if $(shell command -v sha256sum),sha256sum,shasum -a 256)

.PHONY: build test test-servers lint dist clean help

build: ## build bin/respguard
	$(BUILD) -o bin/respguard ./cmd/respguard

# Most tests wait for a server or a timer, so more run at once than there are cores. By default each
# test program would also sleep for a second at exit, and go test would repeat a part of `make lint`.
test: ## run the tests with -race; REDIS_SERVER picks the server, PACKAGES the tests
	@.ci/install $(if $(REDIS_SERVER),,redis-server) chromium
	GORACE="atexit_sleep_ms=0 $$GORACE" go test -race -vet=off -count=1 -timeout 9m -p 4 -parallel 4 $(TESTFLAGS) $(PACKAGES)

test-servers: ## run the tests on each of SERVERS
	@set -e; for server in $(SERVERS); do \
		program=$$(.ci/install --path $$server); \
		$$program --version; \
		$(MAKE) --no-print-directory test REDIS_SERVER=$$program; \
	done

# With -race, both reuse the packages that were compiled for the tests.
lint: ## run go vet and golangci-lint on all code and tests
	go vet -race $(PACKAGES)
	@set -e; linter=$$(.ci/install --path golangci-lint); echo "golangci-lint run $(PACKAGES)"; \
		GOFLAGS="$$(go env GOFLAGS) -race" $$linter run $(PACKAGES)

dist: ## build an archive for each of PLATFORMS, with checksums, in dist/
	rm -rf dist
	@set -e; for platform in $(PLATFORMS); do \
		os=$${platform%/*}; arch=$${platform#*/}; name=respguard_$(VERSION)_$${os}_$$arch; \
		echo "dist/$$name.tar.gz"; \
		GOOS=$$os GOARCH=$$arch $(BUILD) -o dist/$$name/respguard ./cmd/respguard; \
		cp -R $(wildcard README.md LICENSE) configs deploy docs dist/$$name; \
		COPYFILE_DISABLE=1 tar -C dist -czf dist/$$name.tar.gz $$name; \
		rm -r dist/$$name; \
	done
	cd dist && $(SHA256) *.tar.gz > SHA256SUMS

clean: ## remove what the other targets made
	rm -rf bin dist .tools

help: ## list the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-13s %s\n", $$1, $$2 }' Makefile
