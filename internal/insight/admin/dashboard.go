package admin

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"io"
	"net/http"
	"strings"
)

//go:embed page
var pageFiles embed.FS

// dashboard serves the files under page/ as one document. Its content security
// policy allows that document's own script and style, and nothing else.
func dashboard() http.HandlerFunc {
	style := joinFiles("style.css")
	script := joinFiles("format.js", "dom.js", "charts.js", "live.js", "keys.js", "panels.js", "main.js")
	page := strings.NewReplacer(
		"<style></style>", "<style>"+style+"</style>",
		"<script></script>", `<script type="module">`+script+"</script>",
	).Replace(joinFiles("index.html"))
	allowed := "default-src 'none'; connect-src 'self'; img-src data:; style-src " + hashSource(style) + "; script-src " + hashSource(script) +
		"; require-trusted-types-for 'script'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.Header().Set("Content-Security-Policy", allowed)
		_, _ = io.WriteString(w, page)
	}
}

func joinFiles(names ...string) string {
	var text strings.Builder
	for _, name := range names {
		content, err := pageFiles.ReadFile("page/" + name)
		if err != nil {
			panic(err) // the files are compiled in
		}
		text.Write(content)
	}
	// Browsers hash the text with LF line ends, whatever a checkout did to it.
	return strings.ReplaceAll(text.String(), "\r\n", "\n")
}

func hashSource(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}
