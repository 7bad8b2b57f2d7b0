package lifecycle

import (
	"fmt"
	"slices"
	"strings"
)

// State is where a catacomb or a child is in its life.
type State string

// The states of a [Report].
const (
	// Running is a live child, or a catacomb that has not called Ready.
	Running State = "running"
	// Ready is a live catacomb that has called Ready.
	Ready State = "ready"
	// Restarting is a [Restart] worker waiting for its next run.
	Restarting State = "restarting"
	// Stopping has been asked to stop.
	Stopping State = "stopping"
	// Stopped ended cleanly.
	Stopped State = "stopped"
	// Failed ended with an error.
	Failed State = "failed"
)

// Report is a snapshot of a catacomb and its live children, in the order of
// their registration. It encodes as JSON. A child worker adds its own subtree
// by having the method Report() Report.
type Report struct {
	Name      string   `json:"name"`
	State     State    `json:"state"`
	Restarts  int      `json:"restarts,omitempty"`
	LastError string   `json:"lastError,omitempty"`
	Children  []Report `json:"children,omitempty"`
}

// history is what Restart adds to its catacomb's report.
type history struct {
	restarts  int
	lastError error
	// current is the running worker, or nil between runs.
	current Worker
}

type reporter interface{ Report() Report }

// Report returns the tree of names, states, restarts and last errors.
func (c *Catacomb) Report() Report {
	c.mu.Lock()
	report := Report{Name: c.name, State: c.state(), Restarts: c.history.restarts}
	last := c.history.lastError
	current := c.history.current
	if len(c.failures) > 0 {
		last = c.failures[len(c.failures)-1]
	}
	var children []*step
	for s := c.last; s != nil; s = s.previous {
		if !s.isCleanup() {
			children = append(children, s)
		}
	}
	c.mu.Unlock() // the rest calls users' code

	if last != nil {
		report.LastError = last.Error()
	}
	if nested, ok := current.(reporter); ok {
		report.Children = append(report.Children, nested.Report())
	}
	for _, s := range slices.Backward(children) {
		child := Report{Name: s.name, State: Running}
		if nested, ok := s.worker.(reporter); ok {
			child = nested.Report()
		} else if s.ctx.Err() != nil {
			child.State = Stopping
		}
		report.Children = append(report.Children, child)
	}
	return report
}

func (c *Catacomb) state() State {
	switch {
	case closed(c.dead) && c.final != nil:
		return Failed
	case closed(c.dead):
		return Stopped
	case c.ctx.Err() != nil:
		return Stopping
	case c.history.lastError != nil && c.history.current == nil:
		return Restarting
	case closed(c.ready):
		return Ready
	}
	return Running
}

// String gives one indented line for each node.
func (r Report) String() string {
	var b strings.Builder
	r.write(&b, "")
	return strings.TrimSuffix(b.String(), "\n")
}

func (r Report) write(b *strings.Builder, indent string) {
	fmt.Fprintf(b, "%s%s: %s", indent, r.Name, r.State)
	if r.Restarts > 0 {
		fmt.Fprintf(b, ", restarts: %d", r.Restarts)
	}
	headline, _, _ := strings.Cut(r.LastError, "\n")
	if headline != "" {
		fmt.Fprintf(b, ", last error: %s", headline)
	}
	b.WriteByte('\n')
	for _, child := range r.Children {
		child.write(b, indent+"  ")
	}
}
