package rawjson_test

import (
	"encoding/json"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/kubekeep/kubekeep/internal/rawjson"
)

// Whatever encoding/json reads as an object splits the same way here, and
// whatever splits here into valid members is an object to encoding/json.
func FuzzMembersAgreesWithTheStandardLibrary(f *testing.F) {
	for _, seed := range []string{
		`{}`, ` { "a" : 1 , "b":[{"c":"]"}],"d\u0041":"\\\"","e":null} `, `{"a":1,"a":2}`, `{"a":"\\"}`,
		`{"a":1},"b":2}`, `{"a":1,}`, `{"a":[}]}`, `{"a"}`, `{"a":"`, `[]`, `{,"a":1}`, `{"a":1 "b":2}`, ``,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		got := map[string]json.RawMessage{}
		membersValid := utf8.Valid(data)
		err := rawjson.Members(data, func(key, value []byte) error {
			got[string(key)] = value
			for _, c := range key {
				membersValid = membersValid && c >= ' '
			}
			membersValid = membersValid && json.Valid(value)
			return nil
		})
		var want map[string]json.RawMessage
		if json.Unmarshal(data, &want) != nil || want == nil {
			require.False(t, err == nil && membersValid)
			return
		}
		require.NoError(t, err)
		if utf8.Valid(data) {
			require.Equal(t, want, got)
		}
	})
}
