package address

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]Address{
		"host:1":                     {Network: "tcp", Addr: "host:1"},
		":6380":                      {Network: "tcp", Addr: ":6380"},
		"[::1]:0":                    {Network: "tcp", Addr: "[::1]:0"},
		"redis://host":               {Network: "tcp", Addr: "host:6379"},
		"REDIS://[::1]/":             {Network: "tcp", Addr: "[::1]:6379"},
		"rediss://u:p@host:1/2":      {Network: "tcp", Addr: "host:1", TLS: true, Username: "u", Password: "p", DB: 2},
		"valkey://:p@host?db=3":      {Network: "tcp", Addr: "host:6379", Password: "p", DB: 3},
		"redis://p@host":             {Network: "tcp", Addr: "host:6379", Password: "p"},
		"redis://a%3Ab:p%40%25@host": {Network: "tcp", Addr: "host:6379", Username: "a:b", Password: "p@%"},
		"redis://u:a/b?c#d@e:f@host": {Network: "tcp", Addr: "host:6379", Username: "u", Password: "a/b?c#d@e:f"},
		"redis:///p+=@host":          {Network: "tcp", Addr: "host:6379", Password: "/p+="},
		"/run/r.sock":                {Network: "unix", Addr: "/run/r.sock"},
		"unix:///run/r@1.sock":       {Network: "unix", Addr: "/run/r@1.sock"},
		"unix://u:p@/r@1.sock?db=1":  {Network: "unix", Addr: "/r@1.sock", Username: "u", Password: "p", DB: 1},

		"redis+sentinel://u:p@a:1,b/main/4": {
			Network: "tcp", Sentinels: []string{"a:1", "b:26379"}, MasterName: "main", Username: "u", Password: "p", DB: 4,
		},
	} {
		got, err := Parse(text)
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %v with password %q, %v", text, got, got.Password, err)
		}
		want.Password = ""
		if again, err := Parse(got.String()); err != nil || !reflect.DeepEqual(again, want) {
			t.Errorf("%s: %v reads back as %v, %v", text, got, again, err)
		}
	}
}

func TestErrorsNameTheCauseButNotThePassword(t *testing.T) {
	for text, want := range map[string]string{
		"":                                "empty",
		"hunter2":                         "expected host:port",
		"::1:6379":                        "expected host:port",
		"host:65536":                      "the port",
		"$HOST:6379":                      "the host holds",
		"u:hunter2@host:1":                "needs a scheme",
		"http://u:hunter2@host":           "unknown scheme",
		"redis://u:hunter2":               "the port",
		"redis://u:hunter2@":              "host is missing",
		"redis://u:hunter2%@host":         "%25",
		"redis://host/hunter2":            "the database",
		"redis://host?password=hunter2":   "db=N",
		"redis://a:1,b:2":                 "one host",
		"unix://r.sock":                   "absolute path",
		"/" + strings.Repeat("x", 200):    "107 bytes",
		"redis+sentinel://:hunter2@a:1":   "master's name",
		"redis+sentinel://:hunter2@a,/ok": "host is missing",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestPrintingHidesThePassword(t *testing.T) {
	a := Address{Network: "tcp", Addr: "host:1", Username: "u", Password: "hunter2"}
	encoded, err := json.Marshal(a)
	if text := fmt.Sprintf("%v %+v %#v %s", a, &a, a, encoded); err != nil || strings.Contains(text, "hunter2") {
		t.Fatal(text, err)
	}
}

func TestOptionsVerifyTheHost(t *testing.T) {
	a := Address{Network: "tcp", Addr: "host:1"}
	shared := &tls.Config{}
	if a.Options(nil).TLSConfig != nil || a.Options(shared).TLSConfig.ServerName != "host" || shared.ServerName != "" {
		t.Error("a plain address takes TLS from its argument alone, which must stay unchanged")
	}
	a.TLS = true
	if a.Options(nil).TLSConfig.ServerName != "host" || a.Options(&tls.Config{ServerName: "other"}).TLSConfig.ServerName != "other" {
		t.Error("wrong server name")
	}
}
