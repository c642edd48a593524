package certs

import (
	"os"
	"slices"
	"sync"

	"go.uber.org/zap"
)

// reloading is a value made from files, and made again when one of them has changed.
// It looks only when asked, at a handshake, so it needs no goroutine and costs nothing while idle.
type reloading[T any] struct {
	paths []string
	build func() (T, error)

	mu    sync.Mutex
	seen  []os.FileInfo // of paths, just before the last build; nil for a missing file
	value T
}

func newReloading[T any](build func() (T, error), paths ...string) (*reloading[T], error) {
	r := &reloading[T]{paths: slices.DeleteFunc(paths, func(path string) bool { return path == "" }), build: build}
	r.seen = r.stat()
	var err error
	r.value, err = build()
	return r, err
}

// get returns the newest value that could be built. Files caught in mid-renewal, such as a new
// certificate beside the old key, leave the previous one in use.
func (r *reloading[T]) get() T {
	r.mu.Lock()
	defer r.mu.Unlock()
	if now := r.stat(); !slices.EqualFunc(now, r.seen, unchanged) {
		r.seen = now
		if value, err := r.build(); err != nil {
			zap.L().Warn("certificates not reloaded; the old ones stay in use", zap.Error(err))
		} else {
			r.value = value
			zap.L().Info("certificates reloaded", zap.Strings("files", r.paths))
		}
	}
	return r.value
}

func (r *reloading[T]) stat() []os.FileInfo {
	infos := make([]os.FileInfo, len(r.paths))
	for i, path := range r.paths {
		infos[i], _ = os.Stat(path) // build reports what is wrong with it
	}
	return infos
}

func unchanged(a, b os.FileInfo) bool {
	if a == nil || b == nil {
		return a == nil && b == nil
	}
	return os.SameFile(a, b) && a.ModTime().Equal(b.ModTime()) && a.Size() == b.Size() && a.Mode() == b.Mode()
}
