package balancer_test

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	grpcbalancer "google.golang.org/grpc/balancer"

	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/breaker/balancer"
	"github.com/spillway/spillway/interceptor"
)

const retrying = `{
	"LoadBalancingConfig": [{"pick_first": {}}],
	"methodConfig": [{"name": [{}], "retryPolicy": {
		"maxAttempts": 2, "initialBackoff": "0.001s", "maxBackoff": "0.001s", "backoffMultiplier": 1,
		"retryableStatusCodes": ["UNAVAILABLE"]
	}}]
}`

func TestServiceConfigKeepsTheRetryPolicy(t *testing.T) {
	run(t, setup{replicas: 3, serviceConfig: retrying}, func(t *testing.T, r *rig) {
		r.replicas[0].set(failing)
		assert.Zero(t, r.traffic(50, 4*time.Second).failed)
		assert.Equal(t, interceptor.StateEjected, r.eventsOf("balancer")[0].To, "each attempt counts, though no call fails")
	})
}

func TestServiceConfigRefusesBadInput(t *testing.T) {
	_, err := balancer.ServiceConfig("", balancer.Config{MaxEjected: 1, Breaker: breaker.Config{OpenFor: -time.Second}})
	assert.EqualError(t, err, "balancer: MaxEjected is 1, want a share from 0 to 0.9; Breaker.OpenFor is -1s, want 0 or more")
	for _, base := range []string{"{", "[]", "round_robin"} {
		_, err = balancer.ServiceConfig(base, balancer.Config{})
		assert.ErrorContains(t, err, "the service config is not a JSON object")
	}
}

func parse(text []byte) (any, error) {
	return grpcbalancer.Get(balancer.Name).(grpcbalancer.ConfigParser).ParseConfig(text)
}

func TestBadJSONIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		`{"maxEjected": 50}`:               "MaxEjected is 50",
		`{"breaker": {"openFor": 30}}`:     "openFor",
		`{"breaker": {"openFor": "30"}}`:   "missing unit",
		`{"breaker": {"window": "other"}}`: "want one of Adaptive",
	} {
		_, err := parse([]byte(text))
		assert.ErrorContains(t, err, want)
	}
}

func TestEveryFieldSurvivesJSON(t *testing.T) {
	cfg := balancer.Config{MaxEjected: 0.25, Breaker: breaker.Config{
		Window: breaker.LastCalls, Calls: 9, Period: 8, MinCalls: 7, FailureRate: 0.6, SlowCall: breaker.Never, SlowRate: 0.4,
		OpenFor: time.Minute, MaxOpenFor: time.Hour, Jitter: 0.3, Probes: 2, ProbeTimeout: 1500 * time.Millisecond,
	}}
	for field, value := range reflect.ValueOf(cfg.Breaker).Fields() {
		require.False(t, value.IsZero(), "this test must set %s", field.Name)
	}
	text, err := balancer.ServiceConfig("null", cfg)
	require.NoError(t, err)
	var written struct{ LoadBalancingConfig []map[string]json.RawMessage }
	require.NoError(t, json.Unmarshal([]byte(text), &written))
	parsed, err := parse(written.LoadBalancingConfig[0][balancer.Name])
	require.NoError(t, err)
	assert.Equal(t, cfg, reflect.ValueOf(parsed).FieldByName("Config").Interface())
}
