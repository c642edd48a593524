// Package topology tests the built binary on Sentinel, on a Cluster and with a mirror.
package topology
