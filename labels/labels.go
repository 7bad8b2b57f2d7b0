// Package labels builds label sets and selectors that the API server accepts,
// whatever text they start from.
package labels

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"strings"

	apilabels "k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Set is apimachinery's label set.
type Set = apilabels.Set

// Selector is apimachinery's label selector.
type Selector = apilabels.Selector

// Merge returns a new set that holds every given label. Later sets win.
func Merge(sets ...Set) Set {
	merged := Set{}
	for _, set := range sets {
		maps.Copy(merged, set)
	}
	return merged
}

// SelectorFor selects the objects that carry every label in set. It refuses an
// invalid key or value, which could change the selector's meaning, and an empty
// set, which would select everything.
func SelectorFor(set Set) (Selector, error) {
	if len(set) == 0 {
		return nil, errors.New("label selector: an empty set would select everything")
	}
	selector, err := apilabels.ValidatedSelectorFromSet(set)
	if err != nil {
		return nil, fmt.Errorf("label selector: %w", err)
	}
	return selector, nil
}

// Value turns any string into a valid label value. A valid one is returned as
// it is. Any other keeps a readable prefix and gains a 64-bit digest of the
// whole, so that different strings stay different. Results are stored in
// clusters and never change between releases.
func Value(s string) string {
	readable := strings.Map(keepOrDash, s)
	const punctuation = "-._"
	readable = strings.Trim(readable, punctuation)
	if readable == s && len(s) <= validation.LabelValueMaxLength {
		return s
	}
	sum := sha256.Sum256([]byte(s))
	digest := hex.EncodeToString(sum[:8])
	room := validation.LabelValueMaxLength - len("-") - len(digest)
	prefix := readable[:min(len(readable), room)]
	prefix = strings.TrimRight(prefix, punctuation)
	if prefix == "" {
		return digest
	}
	return prefix + "-" + digest
}

// keepOrDash replaces a character that a label value may not hold.
func keepOrDash(r rune) rune {
	switch {
	case 'a' <= r && r <= 'z', 'A' <= r && r <= 'Z', '0' <= r && r <= '9', r == '.', r == '_':
		return r
	}
	return '-'
}
