package interceptor

// valid returns what a constructor made of a config that is known to be good.
func valid[T any](v T, err error) T {
	validated(err)
	return v
}

func validated(err error) {
	if err != nil {
		panic("spillway: a policy refused a config that it had passed: " + err.Error())
	}
}
