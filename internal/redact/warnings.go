package redact

import (
	"context"
	"slices"
	"sync"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"github.com/kubekeep/kubekeep/internal/object"
)

// Withheld stands for a warning about a Secret whose values are not known.
const Withheld = "(withheld, as it may quote a Secret)"

type (
	knownKey struct{}
	heldKey  struct{}
)

// Knowing says that the writes under ctx are to a Secret. states gives its desired and
// stored states, and is called only if there is a warning.
func Knowing(ctx context.Context, states func() []object.Object) context.Context {
	return context.WithValue(ctx, knownKey{}, states)
}

// Known returns the states that [Knowing] was given, or nil.
func Known(ctx context.Context) []object.Object {
	if states, known := ctx.Value(knownKey{}).(func() []object.Object); known {
		return states()
	}
	return nil
}

// Warnings holds back those of one request, as only its reply tells what to mask.
type Warnings struct {
	outer context.Context

	mu   sync.Mutex
	held []func(mask func(string) string)
	mask func(string) string
}

// Hold returns the context for a request. It has a logger that holds back what
// client-go's default handler, and others like it, log of a warning.
func Hold(ctx context.Context) (context.Context, *Warnings) {
	w := &Warnings{outer: ctx}
	if logger := klog.FromContext(ctx); logger.GetSink() != nil {
		ctx = logr.NewContext(ctx, logger.WithSink(holdingSink{logger.GetSink(), logger.GetV(), w}))
	}
	return context.WithValue(ctx, heldKey{}, w), w
}

// Warn passes a warning to handle. Under [Hold], it does so once the warning is masked.
func Warn(ctx context.Context, text string, handle func(context.Context, string)) {
	w, holding := ctx.Value(heldKey{}).(*Warnings)
	if !holding {
		handle(ctx, text)
		return
	}
	w.add(func(mask func(string) string) { handle(w.outer, mask(text)) })
}

func (w *Warnings) add(emit func(mask func(string) string)) {
	w.mu.Lock()
	mask := w.mask
	if mask == nil {
		w.held = append(w.held, emit)
	}
	w.mu.Unlock()
	if mask != nil { // the client has kept the logger past its request
		emit(mask)
	}
}

// Release passes the warnings on. It calls masker only if there are any.
func (w *Warnings) Release(masker func() func(string) string) {
	mask := sync.OnceValue(masker)
	w.mu.Lock()
	held := w.held
	w.mask = func(text string) string { return mask()(text) }
	w.mu.Unlock()
	for _, emit := range held {
		emit(mask())
	}
}

// holdingSink holds back the lines of one level. The more verbose ones are no warnings.
type holdingSink struct {
	logr.LogSink
	level    int
	warnings *Warnings
}

func (s holdingSink) Info(level int, message string, keysAndValues ...any) {
	if level > s.level {
		s.LogSink.Info(level, message, keysAndValues...)
		return
	}
	pairs := slices.Clone(keysAndValues)
	s.warnings.add(func(mask func(string) string) {
		for i := 1; i < len(pairs); i += 2 {
			if text, isText := pairs[i].(string); isText {
				pairs[i] = mask(text)
			}
		}
		s.LogSink.Info(level, mask(message), pairs...)
	})
}

func (s holdingSink) WithName(name string) logr.LogSink {
	s.LogSink = s.LogSink.WithName(name)
	return s
}

func (s holdingSink) WithValues(keysAndValues ...any) logr.LogSink {
	s.LogSink = s.LogSink.WithValues(keysAndValues...)
	return s
}
