//go:build integration

package demo

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var screenshots = flag.String("screenshots", "", "`folder` to save screenshots in")

// patience bounds a wait for another program. A passing test never waits it out.
const patience = 3 * time.Minute

// A tab is a page in a headless Chromium, which closes when the test ends.
type tab struct {
	t   *testing.T
	ctx context.Context
}

// newTab fails the test if a script throws or breaks the content security policy.
func newTab(t *testing.T) tab {
	ctx, closeBrowser := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.Flag("disable-component-update", true),
		chromedp.Flag("disable-quic", true),
		chromedp.Flag("disable-gpu", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	)...)
	t.Cleanup(closeBrowser)
	ctx, closeTab := chromedp.NewContext(ctx)
	b := tab{t, ctx}
	b.do(chromedp.EmulateViewport(1200, 700))

	console, done := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(done)
		for message, err := range console {
			if err != nil {
				return // the tab has closed
			}
			// Some tests make the server fail.
			assert.Contains(t, message.Text, "Failed to load resource", "the page logged this")
		}
	}()
	t.Cleanup(func() {
		closeTab()
		<-done
	})
	return b
}

func (b tab) do(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	require.NoError(b.t, chromedp.Do(b.ctx, actions...))
}

func eval[T any](b tab, script string) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](script))
	require.NoError(b.t, err)
	return value
}

func (b tab) count(selector string) int {
	b.t.Helper()
	return eval[int](b, fmt.Sprintf("document.querySelectorAll(%q).length", selector))
}

// await waits until the text of the first element of a selector matches a pattern.
func (b tab) await(selector, pattern string) {
	b.t.Helper()
	require.EventuallyWithT(b.t, func(t *assert.CollectT) {
		text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string](fmt.Sprintf("document.querySelector(%q)?.textContent ?? ''", selector)))
		require.NoError(t, err)
		assert.Regexp(t, pattern, text)
	}, patience, 100*time.Millisecond)
}

// look checks that the page fits its window in each guise, and saves
// screenshots if they were asked for.
func (b tab) look(name string) {
	b.t.Helper()
	for _, guise := range []struct {
		name, scheme string
		width        int64
	}{{"narrow", "light", 390}, {"dark", "dark", 1200}, {"light", "light", 1200}} {
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: guise.scheme}},
		})
		require.NoError(b.t, err)
		b.do(chromedp.EmulateViewport(guise.width, 700, chromedp.EmulateScale(1.5)))
		assert.Empty(b.t, eval[[]string](b, `[...document.querySelectorAll("html, .card")]
			.filter((e) => e.scrollWidth > e.clientWidth).map((e) => e.outerHTML.slice(0, 80))`), "too wide when %s", guise.name)
		if *screenshots != "" {
			png, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
			require.NoError(b.t, err)
			require.NoError(b.t, os.WriteFile(filepath.Join(*screenshots, name+"-"+guise.name+".png"), png, 0o600))
		}
	}
}
