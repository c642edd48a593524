// Package safety tests, on the real binary and real servers, that the proxy
// does not become the outage: memory, limits, faults, shutdown and TLS. The
// tests read /proc and connect from 127.0.0.2, so they are built on Linux only.
//
// With -v they log the memory that they measure. The chaos test takes -seed and -soak:
//
//	go test ./test/safety -v -run Chaos -soak 10m -timeout 15m
package safety
