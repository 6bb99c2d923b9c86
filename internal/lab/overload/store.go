package overload

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// A Store is a folder with the latest result of each cell, so that the full
// plan can be run in slices and reported once.
type Store string

func resultKey(workload, contender, scenario string) string {
	return workload + "_" + contender + "_" + scenario + ".json"
}

func (s Store) put(key string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(string(s), 0o750); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(string(s), key), data, 0o600)
}

func (s Store) get(key string, value any) (found bool, err error) {
	data, err := os.ReadFile(filepath.Join(string(s), key))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	return true, json.Unmarshal(data, value)
}
