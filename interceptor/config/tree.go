package config

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxMergeDepth ends a chain of << keys that leads back to its start.
const maxMergeDepth = 32

// value lays node over v.
func (d *decoder) value(v reflect.Value, node *yaml.Node, at place) {
	if d.budget--; d.budget < 0 {
		return
	}
	d.places[at.field] = at
	node = resolve(node)
	if isScalar(v.Type()) {
		if want := setScalar(v, node); want != "" {
			d.want(at, describe(node), want)
		}
		return
	}

	// A heading with nothing under it is harmless, except at the very end of the
	// file, where it may be as far as the writer has got.
	if isNull(node) && (at.line < d.lastLine || node.Value != "") {
		return
	}
	switch {
	case v.Kind() == reflect.Slice && node.Kind == yaml.SequenceNode:
		d.list(v, node.Content, at)
	case v.Kind() == reflect.Slice:
		d.want(at, describe(node), "a list, such as [a, b] or []")
	case node.Kind != yaml.MappingNode:
		d.want(at, describe(node), "keys and values, or {}")
	case v.Kind() == reflect.Map:
		d.ruleSet(v, node, at)
	default:
		d.fields(v, node, at)
	}
}

func (d *decoder) list(v reflect.Value, items []*yaml.Node, at place) {
	v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
	for i, item := range items {
		index := fmt.Sprintf("[%d]", i)
		d.value(v.Index(i), item, place{at.field + index, at.key + index, item.Line})
	}
}

func (d *decoder) fields(v reflect.Value, node *yaml.Node, at place) {
	for _, e := range d.entries(node, at, fold, 0) {
		name := fold(e.key.Value)
		field, ok := v.Type().FieldByNameFunc(func(field string) bool { return strings.EqualFold(field, name) })
		here := place{at.field + "." + field.Name, strings.TrimPrefix(at.key+"."+e.key.Value, "."), e.key.Line}
		switch {
		case !ok || !field.IsExported():
			d.fail(here, "unknown key %s%s, want one of %s", describe(e.key), within(at), strings.Join(keysOf(v.Type()), ", "))
		case isCodeOnly(field.Type):
			d.fail(here, "%s can only be set from code", here.key)
		default:
			d.value(v.FieldByIndex(field.Index), e.value, here)
		}
	}
}

// ruleSet lays node over a copy of a map that is keyed by service or method.
func (d *decoder) ruleSet(v reflect.Value, node *yaml.Node, at place) {
	merged := cloneMap(v)
	spelling := make(map[string]string, v.Len()) // as code has it
	for key := range v.Seq() {
		spelling[ruleName(key.String())] = key.String()
	}
	for _, e := range d.entries(node, at, ruleName, 0) {
		key, ok := spelling[ruleName(e.key.Value)]
		if !ok {
			key = e.key.Value
		}
		d.rules = append(d.rules, rule{ruleName(key), e.key.Line})
		editEntry(merged, reflect.ValueOf(key), func(settings reflect.Value) {
			d.value(settings, e.value, place{at.field + "[" + strconv.Quote(key) + "]", at.key + "[" + describe(e.key) + "]", e.key.Line})
		})
	}
	v.Set(merged)
}

type entry struct{ key, value *yaml.Node }

// entries returns a mapping's own entries, then those that its << keys bring.
// Keys are the same if canonical makes them so.
func (d *decoder) entries(node *yaml.Node, at place, canonical func(string) string, depth int) []entry {
	if d.budget -= len(node.Content); d.budget < 0 || depth > maxMergeDepth {
		d.budget = -1
		return nil
	}
	var own, inherited []entry
	lines := map[string]int{}
	for i := 0; i+1 < len(node.Content); i += 2 {
		key, value := resolve(node.Content[i]), node.Content[i+1]
		here, name := place{key: at.key, line: key.Line}, canonical(key.Value)
		switch first, repeated := lines[name]; {
		case key.Tag == "!!merge":
			inherited = append(inherited, d.merged(resolve(value), here, canonical, depth)...)
		case repeated:
			d.fail(here, "%s%s repeats the key on line %d, want it once", describe(key), within(at), first)
		default:
			lines[name], own = key.Line, append(own, entry{key, value})
		}
	}
	for _, e := range inherited {
		if name := canonical(e.key.Value); lines[name] == 0 {
			lines[name], own = e.key.Line, append(own, e)
		}
	}
	return own
}

func (d *decoder) merged(value *yaml.Node, at place, canonical func(string) string, depth int) (all []entry) {
	sources := []*yaml.Node{value}
	if value.Kind == yaml.SequenceNode {
		sources = value.Content
	}
	d.budget -= len(sources)
	for _, source := range sources {
		if source = resolve(source); source.Kind == yaml.MappingNode {
			all = append(all, d.entries(source, at, canonical, depth+1)...)
		} else if d.budget >= 0 {
			d.fail(at, "<<%s merges %s, want keys and values", within(at), describe(source))
		}
	}
	return all
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.Tag == "!!null" }

// describe says what a node is, briefly, and with any odd character escaped.
func describe(node *yaml.Node) string {
	switch {
	case node.Kind == yaml.MappingNode:
		return "keys and values"
	case node.Kind == yaml.SequenceNode:
		return "a list"
	case isNull(node):
		return "empty"
	default:
		return fmt.Sprintf("%+.120q", node.Value)
	}
}

func within(at place) string {
	if at.key == "" {
		return ""
	}
	return " in " + at.key
}
