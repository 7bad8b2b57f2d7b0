package labels

import (
	"fmt"
	"strings"

	apilabels "k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	nameKey      = "app.kubernetes.io/name"
	managedByKey = "app.kubernetes.io/managed-by"
)

// Convention says which label keys name an app. The zero value uses the
// app.kubernetes.io keys.
type Convention struct {
	legacyKey string
}

// Legacy returns the convention in which the one given key names an app.
func Legacy(key string) (Convention, error) {
	if problems := validation.IsQualifiedName(key); len(problems) > 0 {
		return Convention{}, fmt.Errorf("legacy label key %q: %s", key, strings.Join(problems, "; "))
	}
	return Convention{legacyKey: key}, nil
}

// Key returns the label key whose value is the app's name.
func (c Convention) Key() string {
	if c.legacyKey != "" {
		return c.legacyKey
	}
	return nameKey
}

// ForApp returns a new set of the labels for an object of the named app.
func (c Convention) ForApp(name string) Set {
	set := Set{c.Key(): Value(name)}
	if c.legacyKey == "" {
		set[managedByKey] = "kubekeep"
	}
	return set
}

// SelectorForApp selects the named app's objects. It uses only [Convention.Key],
// so it still matches after another tool takes over their management.
func (c Convention) SelectorForApp(name string) Selector {
	return apilabels.SelectorFromValidatedSet(Set{c.Key(): Value(name)})
}

// AppOf returns the app that set names, if it names one.
func (c Convention) AppOf(set Set) (app string, ok bool) {
	app = set[c.Key()]
	return app, app != ""
}

// ForApp returns the app.kubernetes.io labels for an object of the named app.
func ForApp(name string) Set { return Convention{}.ForApp(name) }

// SelectorForApp selects the objects labelled by [ForApp], by stable keys only.
func SelectorForApp(name string) Selector { return Convention{}.SelectorForApp(name) }
