package overload

func spillways() []contender { return nil }
