package rig

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const mainPackage = "github.com/respguard/respguard/cmd/respguard"

// FindBinary returns an absolute path, since each server runs in a directory of its own.
func FindBinary(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil && !strings.Contains(name, "/") {
		// Debian keeps both peers where only root's PATH looks.
		if inSbin, sbinErr := exec.LookPath("/usr/sbin/" + name); sbinErr == nil {
			return inSbin, nil
		}
	}
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
}

// RespguardAt returns the binary at path. If path is a checkout, it compiles that into output.
func RespguardAt(ctx context.Context, path, output string) (string, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return FindBinary(path)
	case !info.IsDir():
		return filepath.Abs(path)
	}
	build := exec.CommandContext(ctx, "go", "build", "-o", output, mainPackage)
	build.Dir, build.Env = path, append(os.Environ(), "CGO_ENABLED=0")
	if log, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build: %w\n%s", err, log)
	}
	return output, nil
}
