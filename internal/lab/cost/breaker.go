package cost

import (
	"testing"

	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/go-kratos/aegis/circuitbreaker/sre"
	"github.com/sony/gobreaker/v2"
	"github.com/stretchr/testify/require"
	zerobreaker "github.com/zeromicro/go-zero/core/breaker"

	"github.com/spillway/spillway/breaker"
)

func breakerRace() Race {
	return Race{"Breaker", []Contestant{
		{Name: "failsafe-go, count window, permit API", Start: func(testing.TB) func() error {
			b := circuitbreaker.NewBuilder[struct{}]().WithFailureThresholdRatio(10, 20).Build()
			return func() error {
				if !b.TryAcquirePermit() {
					return circuitbreaker.ErrOpen
				}
				b.RecordSuccess()
				return nil
			}
		}},
		{Name: "gobreaker", Start: func(testing.TB) func() error {
			b := gobreaker.NewCircuitBreaker[struct{}](gobreaker.Settings{})
			return func() error {
				_, err := b.Execute(func() (struct{}, error) { return struct{}{}, nil })
				return err
			}
		}},
		{Name: "aegis", Start: func(testing.TB) func() error {
			b := sre.NewBreaker()
			return func() error {
				err := b.Allow()
				b.MarkSuccess()
				return err
			}
		}},
		{Name: "go-zero", Start: func(testing.TB) func() error {
			b := zerobreaker.NewBreaker()
			return func() error { return b.Do(func() error { return nil }) }
		}},
		{Name: "**Spillway**, default window", Start: spillwayBreaker(breaker.Config{}), Meets: atMostHalf},
		{Name: "**Spillway**, count window", Start: spillwayBreaker(breaker.Config{Window: breaker.LastCalls}), Meets: atMostHalf},
	}}
}

func spillwayBreaker(cfg breaker.Config) func(testing.TB) func() error {
	return func(tb testing.TB) func() error {
		b, err := breaker.New(cfg)
		require.NoError(tb, err)
		return func() error {
			permit, err := b.Allow()
			permit.Done(breaker.Success)
			return err
		}
	}
}
