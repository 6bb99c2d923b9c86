//go:build !unix

package fleet

import "errors"

func (process) freeze(bool) error { return errors.New("only Unix can freeze a process") }
