package demo

import (
	"net"
	"testing"

	"github.com/respguard/respguard/internal/config"
)

func TestTakenDefaultsGiveWayToFreePorts(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	cfg := config.Default()
	cfg.Listen[0].Addr, cfg.Admin = taken.Addr().String(), taken.Addr().String()
	if err := Configure(cfg, "", ""); err != nil || cfg.Listen[0].Addr != "127.0.0.1:0" || cfg.Admin != "127.0.0.1:0" {
		t.Errorf("got %v, %s, %v", cfg.Listen, cfg.Admin, err)
	}
	if err := Configure(cfg, "", taken.Addr().String()); err == nil {
		t.Error("an address that was asked for must not be swapped or shared")
	}
}
