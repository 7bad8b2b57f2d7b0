package bundle

import (
	"runtime"

	"github.com/kubekeep/kubekeep/internal/apply"
	"github.com/kubekeep/kubekeep/internal/batch"
	"github.com/kubekeep/kubekeep/internal/fingerprint"
	"github.com/kubekeep/kubekeep/internal/mirror"
	"github.com/kubekeep/kubekeep/internal/object"
	"github.com/kubekeep/kubekeep/internal/resource"
)

// Building a body costs several times as much as a fingerprint of the given object. So a
// Cluster remembers a summary of each body, and a member that is given as before gets its
// body only once it must be compared or written.

type summaryKey struct {
	applySet string
	ref      object.Ref
}

// knownSummary is that of the body which a member had when it was given with this fingerprint.
type knownSummary struct {
	given   fingerprint.Sum
	summary *apply.Summary
}

// complete checks the members, and gives them their summaries and clients.
func (in *install) complete(members []*member) error {
	batch.Each(len(members), runtime.GOMAXPROCS(0), func(i int) {
		switch m := members[i]; {
		case m.failed():
		case in.needsBodyAtOnce(m):
			m.fail(in.buildBody(m))
		default:
			m.fail(in.summarize(m))
		}
	})
	if failures(members) != nil {
		return failures(in.members)
	}
	in.wanted = placesOf(in.located)
	clients := map[resource.Place]resource.Client{}
	for _, m := range members {
		if clients[m.place] == nil {
			clients[m.place] = in.client(m.place, resource.Typed)
		}
		m.job.Client = clients[m.place]
		if m.summary.Controller != "" {
			in.controllers.Insert(m.summary.Controller)
		}
		if m.summary.Aggregates {
			m.tier = aggregatedRoles
		}
	}
	in.admission.given = inTiers(in.located, webhooks)
	return nil
}

// needsBodyAtOnce is true where a summary would not do. A child's body depends on its live
// object, and a workload's on its config. A watch keeps the verdicts itself.
func (in *install) needsBodyAtOnce(m *member) bool {
	followsConfig := in.options.restartOnChange && restarts(m)
	return in.childSet != nil || followsConfig || mirror.Of(in.cluster) != nil
}

// summarize builds the body only of a member that is given differently than before.
func (in *install) summarize(m *member) error {
	key := summaryKey{in.applySet, m.ref()}
	given := m.fingerprint()
	if known, found := in.cluster.summaries.Get(key); found && known.given == given {
		in.setBody(m, nil, known.summary)
		return nil
	}
	err := in.buildBody(m)
	if err == nil {
		in.cluster.summaries.Add(key, knownSummary{given, m.summary})
	}
	return err
}

// fingerprint covers the given object, and the options that its body depends on.
func (m *member) fingerprint() fingerprint.Sum {
	if m.given == 0 {
		m.given = m.job.Settings.Fingerprint().Value(m.source).Number(uint64(m.wave.number))
	}
	return m.given
}

// requireBody builds the body of a member that has only a summary.
func (in *install) requireBody(m *member) error {
	if m.job.Body != nil {
		return nil
	}
	return in.buildBody(m)
}

// finishBody gives a member the body that it is to be compared with or written as.
func (in *install) finishBody(m *member) error {
	if err := in.requireBody(m); err != nil {
		return err
	}
	return in.stampPods(m)
}

func (in *install) buildBody(m *member, more ...apply.Annotation) error {
	settings := m.job.Settings
	more = append(more, m.wave.annotations()...)
	if in.childSet != nil {
		var mention []apply.Annotation
		settings, mention = in.childSet.linkChild(m)
		more = append(more, mention...)
	}
	body, err := apply.Prepare(m.ref(), in.owner(), m.source, settings, more...)
	if err == nil {
		in.setBody(m, body, body.Summary())
	}
	return err
}

// setBody gives the member a new job. The body may be nil.
func (in *install) setBody(m *member, body *apply.Body, summary *apply.Summary) {
	guard := in.guard
	if in.childSet != nil {
		guard = func(live object.Object) error { return in.guardChild(m, live) }
	}
	m.summary = summary
	m.job = apply.Job{
		Body:         body,
		Settings:     m.job.Settings,
		Client:       m.job.Client,
		Memo:         in.cluster.memo,
		SoleManager:  true,
		NoWait:       !in.mayWait(),
		Guard:        guard,
		Offline:      m.job.Offline,
		Predecessors: func(live object.Object) []string { return append(in.predecessorsOn(live), m.link.predecessors...) },
	}
}
