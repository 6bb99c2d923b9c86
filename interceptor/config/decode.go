package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/spillway/spillway/internal/check"
)

// maxFaults is how many faults an error lists.
const maxFaults = 20

// A decoder walks a YAML tree and a config together. The library's own decoding
// would not do: it takes one spelling of a key, and forgets where a value stood
// before the config's Validate method can object to it.
type decoder struct {
	file     string
	lastLine int // the last that is not blank
	budget   int // values yet to be visited; aliases can make a small file huge

	places map[string]place // by Go path
	faults []fault
	rules  []rule
}

// A place is where a value stands.
type place struct {
	field string // its Go path, as package check writes it
	key   string // its path in the file's own words
	line  int
}

type fault struct {
	place
	text string
}

// decode returns base with the file laid over it, and the rules that the file
// names. It changes nothing that base refers to.
func decode(file string, data []byte, base sections) (sections, []rule, error) {
	root, err := parse(file, data)
	if err != nil {
		return base, nil, err
	}
	d := &decoder{
		file:     file,
		lastLine: lineAt(data, len(bytes.TrimRight(data, " \t\r\n\x00"))),
		budget:   maxFileSize,
		places:   map[string]place{},
	}
	d.value(reflect.ValueOf(&base).Elem(), root, place{line: root.Line})
	if d.budget < 0 {
		return base, nil, fmt.Errorf("%s: its aliases expand to over a million values, want fewer", file)
	}
	d.validate(base)
	return base, d.rules, d.err()
}

// parse returns the root of the file's one document.
func parse(file string, data []byte) (*yaml.Node, error) {
	var root *yaml.Node
	for documents := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var doc yaml.Node
		err := documents.Decode(&doc)
		switch {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, fmt.Errorf("%s: the file is empty, want settings, or {} for none", file)
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, syntaxError(file, data, err)
		case isNull(doc.Content[0]):
		case root != nil:
			return nil, fmt.Errorf("%s:%d: a second document starts here, want one", file, doc.Line)
		default:
			root = doc.Content[0]
		}
	}
}

var (
	libraryError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)
	fence        = regexp.MustCompile("(?m)^```")
	falseSpace   = regexp.MustCompile(`(?m)^ *\t|\x{A0}`)
)

// syntaxError rewords the library's error, and points out the causes that come of pasting.
func syntaxError(file string, data []byte, err error) error {
	parts := libraryError.FindStringSubmatch(err.Error())
	where, why := strings.TrimSuffix(file+":"+parts[1], ":"), parts[2]
	if at := falseSpace.FindIndex(data); at != nil && !bytes.HasPrefix(data, []byte("{")) {
		why += fmt.Sprintf("; line %d has a tab or a no-break space, want plain spaces", lineAt(data, at[0]))
	}
	if at := fence.FindIndex(data); at != nil {
		why += fmt.Sprintf("; line %d is a Markdown fence, want the settings alone", lineAt(data, at[0]))
	}
	return fmt.Errorf("%s: not valid YAML or JSON: %s", where, why)
}

func lineAt(data []byte, offset int) int { return 1 + bytes.Count(data[:offset], []byte("\n")) }

// validate adds what the configs' own checks find, each at the nearest place in the file.
func (d *decoder) validate(s sections) {
	var bad check.List
	bad.Nest(".Client", s.Client.Validate())
	bad.Nest(".Server", s.Server.Validate())
	unread := make(map[string]bool, len(d.faults))
	for _, f := range d.faults {
		unread[f.field] = true
	}
	for _, e := range bad {
		if !unread[e.Field] {
			d.want(d.locate(e.Field), e.Got, e.Want)
		}
	}
}

// locate returns the place of a field. One that the file does not mention, but
// that clashes with one that it does, gets the line of what encloses it.
func (d *decoder) locate(field string) place {
	for known := field; ; known = known[:strings.LastIndexAny(known, ".[")] {
		if at, ok := d.places[known]; ok {
			at.key = strings.TrimPrefix(at.key+snakeCase(field[len(known):]), ".")
			return at
		}
	}
}

func (d *decoder) fail(at place, format string, args ...any) {
	d.faults = append(d.faults, fault{at, fmt.Sprintf(format, args...)})
}

func (d *decoder) want(at place, got, want string) {
	d.fail(at, "%s is %s, want %s", cmp.Or(at.key, "the file"), got, want)
}

func (d *decoder) err() error {
	slices.SortStableFunc(d.faults, func(a, b fault) int { return cmp.Compare(a.line, b.line) })
	var errs []error
	for _, f := range d.faults[:min(len(d.faults), maxFaults)] {
		errs = append(errs, fmt.Errorf("%s:%d: %s", d.file, f.line, f.text))
	}
	if more := len(d.faults) - maxFaults; more > 0 {
		errs = append(errs, fmt.Errorf("%s: and %d more", d.file, more))
	}
	return errors.Join(errs...)
}
