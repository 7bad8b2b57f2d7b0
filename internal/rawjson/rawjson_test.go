package rawjson_test

import (
	"bytes"
	"encoding/json"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kubekeep/kubekeep/internal/rawjson"
)

// Whatever encoding/json reads as an object splits the same way here, and
// whatever splits here into valid members is an object to encoding/json.
func FuzzMembersAgreesWithTheStandardLibrary(f *testing.F) {
	for _, seed := range []string{
		`{}`, ` { "a" : 1 , "b":[{"c":"]"}],"d\u0041":"\\\"","e":null} `, `{"a":1,"a":2}`, `{"a":"\\"}`,
		`{"a":1},"b":2}`, `{"a":1,}`, `{"a":[}]}`, `{"a"}`, `{"a":"`, `[]`, `{,"a":1}`, `{"a":1 "b":2}`, ``,
		"{\"\xff\":1}",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		membersValid := true
		err := rawjson.Members(data, func(key, value []byte) error {
			hasControl := bytes.ContainsFunc(key, func(r rune) bool { return r < ' ' })
			membersValid = membersValid && !hasControl && json.Valid(value)
			return nil
		})
		var want map[string]json.RawMessage
		if json.Unmarshal(data, &want) != nil || want == nil {
			require.False(t, err == nil && membersValid)
			return
		}
		got, err := rawjson.Object(data)
		require.NoError(t, err)
		require.Equal(t, want, got)
	})
}

func FuzzListAgreesWithTheStandardLibrary(f *testing.F) {
	for _, seed := range []string{
		`[]`, ` [ 1 , [{"c":"]"}],"\\\",",null] `, `[1,]`, `[,1]`, `[,]`, `[1 2]`, `[1],2]`, `[{]}]`, `["`, `[`, `{}`, ``,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		got, err := rawjson.List(data)
		var want []json.RawMessage
		if json.Unmarshal(data, &want) != nil || want == nil {
			isInvalid := func(item json.RawMessage) bool { return !json.Valid(item) }
			require.True(t, err != nil || slices.ContainsFunc(got, isInvalid))
			return
		}
		require.NoError(t, err)
		require.Equal(t, want, append([]json.RawMessage{}, got...))
	})
}
