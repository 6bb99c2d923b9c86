package interceptor

import "sync/atomic"

// lastReload is how the last attempt to load a config ended. The zero value is a success.
type lastReload struct{ failure atomic.Pointer[error] }

func (r *lastReload) note(err error) { r.failure.Store(&err) }

// why returns the text of the failure, or "" after a success.
func (r *lastReload) why() string {
	if err := r.failure.Load(); err != nil && *err != nil {
		return (*err).Error()
	}
	return ""
}
