package admin

import (
	"context"
	"flag"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
)

var screenshots = flag.String("screenshots", "", "a directory to save pictures of the dashboard in")

// browser is a page in headless Chromium, which may reach only loopback.
type browser struct {
	t   *testing.T
	ctx context.Context

	mu       sync.Mutex
	problems []string // exceptions, and breaches of the security policy
}

func startBrowser(t *testing.T) *browser {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.DisableGPU,
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, stopBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stopBrowser)
	ctx, closePage := chromedp.NewContext(ctx)
	t.Cleanup(closePage)
	b := &browser{t: t, ctx: ctx}
	if err := chromedp.Do(ctx); err != nil {
		t.Fatalf("the dashboard's tests need Chromium or Chrome: %v", err)
	}
	go b.watch(chromedp.Console(ctx))
	return b
}

func (b *browser) watch(console iter.Seq2[chromedp.ConsoleMessage, error]) {
	for message, err := range console {
		if err != nil {
			return
		}
		if message.IsException() || message.Type == chromedp.ConsoleError && message.Source != "network" {
			b.mu.Lock()
			b.problems = append(b.problems, message.String())
			b.mu.Unlock()
		}
	}
}

// open loads a server's page for a subtest, and checks afterwards that it ran
// cleanly and asked nobody else for anything.
func (b *browser) open(t *testing.T, server *Server, login string) {
	t.Helper()
	b.t = t
	b.resize(1440)
	b.run(chromedp.Navigate("http://" + login + server.Addr() + "/"))
	t.Cleanup(func() {
		b.is(`performance.getEntriesByType("resource").filter((r) => new URL(r.name).origin !== location.origin).length`, "0")
		b.run(chromedp.Navigate("about:blank"))
		b.mu.Lock()
		defer b.mu.Unlock()
		for _, problem := range b.problems {
			t.Errorf("in the page: %s", problem)
		}
		b.problems = nil
	})
}

func result[T any](b *browser, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, 30*time.Second)
	defer cancel()
	value, err := chromedp.Run(ctx, action)
	if err != nil {
		b.t.Fatal(err)
	}
	return value
}

func (b *browser) run(action chromedp.Action[chromedp.Void]) { result(b, action) }

func (b *browser) resize(width int64) { b.run(chromedp.EmulateViewport(width, 900)) }

func (b *browser) prefer(scheme string) {
	media := emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}}
	if _, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, media); err != nil {
		b.t.Fatal(err)
	}
}

func (b *browser) click(selector string) { b.run(chromedp.Click(chromedp.CSS(selector))) }

func (b *browser) search(text string) { b.run(chromedp.SendKeys(chromedp.CSS("#search"), text)) }

func (b *browser) eval(expression string) string {
	b.t.Helper()
	return result(b, chromedp.Evaluate[string]("String("+expression+")"))
}

// until waits for an expression's value to be accepted.
func (b *browser) until(expression, want string, accept func(got, want string) bool) {
	b.t.Helper()
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(30 * time.Millisecond) {
		got := b.eval(expression)
		if accept(got, want) {
			return
		}
		if time.Now().After(deadline) {
			b.t.Fatalf("%s\n got %q\nwant %q", expression, got, want)
		}
	}
}

func (b *browser) is(expression, want string) {
	b.t.Helper()
	b.until(expression, want, func(got, want string) bool { return got == want })
}

// shows waits until an element's visible text holds each of the texts.
func (b *browser) shows(selector string, texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.until("document.querySelector(`"+selector+"`)?.innerText.replace(/\\s+/g, ' ')", text, strings.Contains)
	}
}

func (b *browser) screenshot(name string) {
	b.t.Helper()
	if *screenshots == "" {
		return
	}
	picture := result(b, chromedp.FullScreenshot(100))
	if err := os.WriteFile(filepath.Join(*screenshots, name+".png"), picture, 0o600); err != nil {
		b.t.Fatal(err)
	}
}
