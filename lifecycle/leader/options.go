package leader

import (
	"errors"
	"math"
	"time"
)

// Option changes how [Run] behaves.
type Option func(*config)

// LeaseDuration sets how long rivals wait after the last renewal, in whole seconds.
// The default is a minute. Make it longer than the renew deadline plus the time
// that work takes to stop.
func LeaseDuration(d time.Duration) Option { return func(c *config) { c.leaseDuration = d } }

// RenewDeadline sets how long after the last renewal work is cancelled. The
// default is 10 seconds. One request may take half of it.
func RenewDeadline(d time.Duration) Option { return func(c *config) { c.renewDeadline = d } }

// RetryPeriod sets how often the leader renews the Lease, and the others read it.
// The default is 2 seconds.
func RetryPeriod(d time.Duration) Option { return func(c *config) { c.retryPeriod = d } }

// OnOverrun has fn called, in a goroutine of its own, if work is still running a
// second before the Lease expires. Ending the process there is the only way to
// keep such work apart from the next leader's. By default Run only logs an error.
func OnOverrun(fn func()) Option { return func(c *config) { c.onOverrun = fn } }

type config struct {
	leaseDuration time.Duration
	renewDeadline time.Duration
	retryPeriod   time.Duration
	onOverrun     func()
}

func newConfig(opts []Option) config {
	c := config{leaseDuration: time.Minute, renewDeadline: 10 * time.Second, retryPeriod: 2 * time.Second, onOverrun: func() {}}
	for _, opt := range opts {
		if opt != nil {
			opt(&c)
		}
	}
	return c
}

// safeDuration is how long after a renewal no rival starts. client-go's elector
// compares records to the second, so it can miss the last second's renewals.
func (c config) safeDuration() time.Duration { return c.leaseDuration - time.Second }

func (c config) validate() error {
	switch {
	case c.retryPeriod <= 0:
		return errors.New("RetryPeriod is not positive")
	case c.renewDeadline <= c.retryPeriod:
		return errors.New("RenewDeadline is not longer than RetryPeriod")
	case c.leaseDuration%time.Second != 0 || c.leaseDuration > math.MaxInt32*time.Second:
		return errors.New("LeaseDuration is not a whole number of seconds that a Lease can hold")
	case c.safeDuration() <= c.renewDeadline:
		return errors.New("LeaseDuration is not more than a second longer than RenewDeadline")
	case c.onOverrun == nil:
		return errors.New("OnOverrun's function is nil")
	}
	return nil
}
