package config

import "reflect"

// isCodeOnly reports whether a field is beyond what a file can say.
func isCodeOnly(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Func, reflect.Interface, reflect.Pointer, reflect.Chan:
		return true
	case reflect.Slice, reflect.Map:
		return isCodeOnly(t.Elem())
	default:
		return false
	}
}

// keysOf returns the keys that a file may give for a struct.
func keysOf(t reflect.Type) []string {
	var keys []string
	for field := range t.Fields() {
		if field.IsExported() && !isCodeOnly(field.Type) {
			keys = append(keys, snakeCase(field.Name))
		}
	}
	return keys
}

// copyCodeOnly copies into dst all that only code can set in src. It changes
// nothing that dst refers to.
func copyCodeOnly(dst, src reflect.Value) {
	switch t := dst.Type(); {
	case isCodeOnly(t):
		dst.Set(src)
	case isScalar(t):
	case t.Kind() == reflect.Struct:
		for i := range t.NumField() {
			copyCodeOnly(dst.Field(i), src.Field(i))
		}
	case t.Kind() == reflect.Map && dst.Len()+src.Len() > 0:
		dst.Set(rulesWithCodeOnly(dst, src))
	}
}

// rulesWithCodeOnly is copyCodeOnly for a map keyed by service or method.
func rulesWithCodeOnly(dst, src reflect.Value) reflect.Value {
	merged := reflect.MakeMap(dst.Type())
	left := make(map[string]reflect.Value, src.Len()) // keys of src that dst lacks
	for key := range src.Seq() {
		left[ruleName(key.String())] = key
	}
	for key, settings := range dst.Seq2() {
		from := reflect.Zero(settings.Type())
		if twin, ok := left[ruleName(key.String())]; ok {
			from = src.MapIndex(twin)
		}
		delete(left, ruleName(key.String()))
		merged.SetMapIndex(key, settings)
		editEntry(merged, key, func(settings reflect.Value) { copyCodeOnly(settings, from) })
	}
	for _, key := range left {
		settings := reflect.New(dst.Type().Elem()).Elem()
		if copyCodeOnly(settings, src.MapIndex(key)); !settings.IsZero() {
			merged.SetMapIndex(key, settings)
		}
	}
	return merged
}

func cloneMap(m reflect.Value) reflect.Value {
	clone := reflect.MakeMapWithSize(m.Type(), m.Len())
	for key, value := range m.Seq2() {
		clone.SetMapIndex(key, value)
	}
	return clone
}

// editEntry lets edit change the value at a key of m, which starts at zero if it is new.
func editEntry(m, key reflect.Value, edit func(reflect.Value)) {
	value := reflect.New(m.Type().Elem()).Elem()
	if old := m.MapIndex(key); old.IsValid() {
		value.Set(old)
	}
	edit(value)
	m.SetMapIndex(key, value)
}
