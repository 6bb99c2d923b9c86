package dashboard

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"strings"
	"sync"
)

var (
	//go:embed assets/page.html
	pageHTML string
	//go:embed assets/page.css
	pageCSS string
	//go:embed assets/dom.js
	domJS string
	//go:embed assets/plot.js
	plotJS string
	//go:embed assets/tables.js
	tablesJS string
	//go:embed assets/page.js
	pageJS string
)

// page returns the page and its content security policy. The page is a single
// document, so that it has no links for a prefix or a proxy to break, and the
// policy lets nothing run in it but its own script.
var page = sync.OnceValues(func() (html []byte, policy string) {
	// A browser hashes with Unix line ends, whatever git checked out.
	unix := strings.NewReplacer("\r\n", "\n").Replace
	style, script := unix(pageCSS), unix(domJS+plotJS+tablesJS+pageJS)
	html = []byte(strings.NewReplacer("{{style}}", style, "{{script}}", script).Replace(pageHTML))
	return html, "default-src 'none'; base-uri 'none'; connect-src 'self'; img-src data:; " +
		"style-src " + hashOf(style) + "; script-src " + hashOf(script)
})

func hashOf(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}
