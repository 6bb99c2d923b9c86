// Package dashboard serves a live page of what an [interceptor.Client] and an
// [interceptor.Server] are doing: each breaker's state and why, plots of calls
// and limits, stream backlogs, recent events, and the config in force.
//
// The page is read-only, fetches nothing from outside, and shows no payloads,
// metadata or cache keys. It does show the names of targets and methods, and has
// no login: mount it where you mount pprof.
package dashboard

import (
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/spillway/spillway/interceptor"
)

// eventsKept bounds the recent events.
const eventsKept = 200

// Options says what a [Handler] shows. One of the two may be nil.
type Options struct {
	Client *interceptor.Client
	Server *interceptor.Server
}

// A Handler serves the page at any path, and its data at the same path with
// ?format=json. It starts no goroutine and costs a call nothing: the browser
// polls it, and keeps the history that it plots.
type Handler struct {
	opts  Options
	stops []func()

	mu     sync.Mutex
	events []event // oldest first
}

// New returns a Handler that shows the events from now on.
func New(opts Options) (*Handler, error) {
	if opts.Client == nil && opts.Server == nil {
		return nil, errors.New("dashboard: Client and Server are both nil, want one or both")
	}
	h := &Handler{opts: opts}
	listener := interceptor.Listener{OnEvent: h.remember}
	if opts.Client != nil {
		h.stops = append(h.stops, opts.Client.Listen(listener))
	}
	if opts.Server != nil {
		h.stops = append(h.stops, opts.Server.Listen(listener))
	}
	return h, nil
}

// Close stops listening for events. It is needed only to let go of a Handler
// while its client or server lives on.
func (h *Handler) Close() {
	for _, stop := range h.stops {
		stop()
	}
}

// ServeHTTP answers GET and HEAD.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "the dashboard is read-only", http.StatusMethodNotAllowed)
		return
	}
	header.Set("Cache-Control", "no-store")
	header.Set("X-Content-Type-Options", "nosniff")
	// A write fails only if the reader has left.
	switch r.URL.Query().Get("format") {
	case "":
		page, policy := page()
		header.Set("Content-Type", "text/html; charset=utf-8")
		header.Set("Content-Security-Policy", policy)
		_, _ = w.Write(page)
	case "json":
		header.Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(h.snapshot())
	default:
		http.Error(w, "format must be json, or absent for the page", http.StatusBadRequest)
	}
}

func (h *Handler) remember(e interceptor.Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.events = append(h.events[max(0, len(h.events)+1-eventsKept):], eventOf(e))
}

func (h *Handler) snapshot() snapshot {
	s := snapshot{Time: time.Now()}
	if h.opts.Client != nil {
		s.Sides = append(s.Sides, clientSide(h.opts.Client))
	}
	if h.opts.Server != nil {
		s.Sides = append(s.Sides, serverSide(h.opts.Server))
	}
	// Last, since taking a snapshot can bring a change of state to light.
	h.mu.Lock()
	defer h.mu.Unlock()
	s.Events = slices.Clone(h.events)
	return s
}
