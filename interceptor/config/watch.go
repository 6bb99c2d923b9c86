package config

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"reflect"
	"regexp"
	"time"

	"github.com/spillway/spillway/interceptor"
)

// pollEvery is how often a watched file is read. Reading by name and comparing
// contents works however the file is replaced, and on any file system.
const pollEvery = 500 * time.Millisecond

// Options says what a watched file configures.
type Options struct {
	// Client and Server are updated from their sections. One of them may be nil.
	Client *interceptor.Client
	Server *interceptor.Server
	// OnReload, if not nil, is called after each change to the file: with nil if
	// it was applied, and otherwise with the reason that it was not.
	OnReload func(error)
}

// Watch applies the file at path, as [Load] would, or returns an error. It then
// applies each change in the background, within about a second, until ctx ends.
//
// Each version of the file is laid over the config that code had set when Watch
// was called, so removing a key undoes it. What only code can set is taken from
// the config then in force.
//
// A file that is missing, bad or cut short changes nothing. Each outcome is
// logged once, to the config's Logger, and a failure shows on the live page and
// in the metrics until the file is mended.
func Watch(ctx context.Context, path string, opts Options) error {
	if opts.Client == nil && opts.Server == nil {
		return errors.New("config: Options.Client and Options.Server are both nil, want at least one")
	}
	path, err := filepath.Abs(path) // the program may change its folder later
	if err != nil {
		return err
	}
	w := &watcher{Options: opts, path: path}
	w.base = w.inForce()
	first := w.read()
	if err := w.apply(first); err != nil {
		return err
	}
	w.note(nil)
	go w.follow(ctx, first)
	return nil
}

type watcher struct {
	Options
	path    string
	base    sections
	running []byte // the file as last applied
}

// A version is what one reading of the file gave.
type version struct {
	data []byte
	err  error
}

func (w *watcher) read() version {
	data, err := read(w.path)
	return version{data, err}
}

func (v version) equal(other version) bool {
	return bytes.Equal(v.data, other.data) && fmt.Sprint(v.err) == fmt.Sprint(other.err)
}

// follow acts on a version once it has been read twice running, so that a file
// is not caught in the middle of being written or replaced.
func (w *watcher) follow(ctx context.Context, handled version) {
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	for previous := handled; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		current := w.read()
		if current.equal(previous) && !current.equal(handled) && ctx.Err() == nil {
			handled = current
			w.report(w.apply(current))
		}
		previous = current
	}
}

func (w *watcher) apply(v version) error {
	if v.err != nil {
		return v.err
	}
	base := w.base
	copyCodeOnly(reflect.ValueOf(&base).Elem(), reflect.ValueOf(w.inForce()))
	next, rules, err := decode(w.path, v.data, base)
	if err != nil {
		return err
	}
	if sign := cutShort(w.running, v.data); sign != "" {
		return fmt.Errorf("%s: the file looks half-written: %s", w.path, sign)
	}
	// Both sections are valid, so neither update fails and leaves the other made.
	if w.Server != nil {
		err = w.Server.Update(next.Server)
	}
	if w.Client != nil && err == nil {
		err = w.Client.Update(next.Client)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", w.path, err)
	}
	w.running = v.data
	logger := w.logger()
	for _, r := range rules {
		if !r.known() {
			logger.Warn("spillway: config rule names no service or method that this program declares", "file", w.path, "line", r.line, "rule", r.name)
		}
	}
	return nil
}

var endMarker = regexp.MustCompile(`\n\.\.\.\s*$`)

// cutShort returns any sign that next, though valid, is only the start of a file.
func cutShort(running, next []byte) (sign string) {
	rest, isPrefix := bytes.CutPrefix(running, next)
	restOfLine, _, _ := bytes.Cut(rest, []byte("\n"))
	switch {
	case endMarker.Match(running) && !endMarker.Match(next):
		return `want a last line of "...", as the running version has`
	case isPrefix && !bytes.HasSuffix(next, []byte("\n")) && len(bytes.TrimSpace(restOfLine)) > 0:
		return "it is the running version cut in the middle of a line; if that is meant, end the line"
	default:
		return ""
	}
}

func (w *watcher) inForce() (s sections) {
	if w.Client != nil {
		s.Client = w.Client.Config()
	}
	if w.Server != nil {
		s.Server = w.Server.Config()
	}
	return s
}

func (w *watcher) logger() *slog.Logger {
	s := w.inForce()
	return cmp.Or(s.Server.Logger, s.Client.Logger, slog.Default())
}

func (w *watcher) note(err error) {
	if w.Client != nil {
		w.Client.NoteReload(err)
	}
	if w.Server != nil {
		w.Server.NoteReload(err)
	}
}

func (w *watcher) report(err error) {
	w.note(err)
	if err != nil {
		w.logger().Warn("spillway: config not reloaded; the running one stays", "file", w.path, "why", err.Error())
	} else {
		w.logger().Info("spillway: config reloaded", "file", w.path)
	}
	if w.OnReload != nil {
		w.OnReload(err)
	}
}
