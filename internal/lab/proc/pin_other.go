//go:build !linux

package proc

import "os/exec"

// startOn leaves the choice of core to the system: only Linux can pin.
func startOn(_ int, cmd *exec.Cmd) error { return cmd.Start() }
