//go:build unix

package fleet

import "syscall"

func (p process) freeze(frozen bool) error {
	if frozen {
		return p.child.Signal(syscall.SIGSTOP)
	}
	return p.child.Signal(syscall.SIGCONT)
}
