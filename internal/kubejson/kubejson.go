// Package kubejson decodes JSON into Go types by Kubernetes' rules.
//
// apimachinery's decoder has the same rules, but is a copy of an older encoding/json. It
// is slower on structs, and knows neither UnmarshalJSONFrom nor the tag option embed.
package kubejson

import (
	"encoding/json"
	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"

	utiljson "k8s.io/apimachinery/pkg/util/json"
)

var options = jsonv2.JoinOptions(
	json.DefaultOptionsV1(),
	jsonv2.MatchCaseInsensitiveNames(false),
	jsonv2.WithUnmarshalers(jsonv2.UnmarshalFromFunc(unmarshalUntyped)),
)

// Unmarshal is [json.Unmarshal], but the case of a name counts, and a whole number
// with no Go type becomes an int64.
func Unmarshal(data []byte, into any) error { return jsonv2.Unmarshal(data, into, options) }

func unmarshalUntyped(decoder *jsontext.Decoder, into *any) error {
	value, err := decoder.ReadValue()
	if err != nil {
		return err
	}
	return utiljson.Unmarshal(value, into)
}
