package interceptor

// Policy names what an [Event] is about, as logs and metrics spell it.
type Policy string

// The policies that report events, each with its states.
const (
	PolicyBreaker  Policy = "breaker"  // StateClosed, StateOpen, StateHalfOpen
	PolicyThrottle Policy = "throttle" // StatePassing, StateThrottling
	PolicyBulkhead Policy = "bulkhead" // StatePassing, StateFull
	PolicyShedder  Policy = "shedder"  // StatePassing, StateShedding
	PolicyBalancer Policy = "balancer" // StateInService, StateEjected, StateGone
	PolicyFlow     Policy = "flow"     // StateWithCredits, StateWithoutCredits
)

// State names the condition of a [Policy], as logs and metrics spell it.
type State string

// The states that an [Event] goes from and to.
const (
	StateClosed   State = "closed"
	StateOpen     State = "open"
	StateHalfOpen State = "half-open"

	StatePassing    State = "passing" // no call has been refused lately
	StateThrottling State = "throttling"
	StateFull       State = "full"
	StateShedding   State = "shedding"

	StateInService State = "in service"
	StateEjected   State = "ejected"
	StateGone      State = "gone" // it was ejected, and is no longer connected

	StateWithCredits    State = "with credits"
	StateWithoutCredits State = "without credits"
)
