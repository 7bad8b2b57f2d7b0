// Package bounded reads HTTP bodies, and caches values, up to a limit.
package bounded

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
)

// ErrTooLarge means that a body passed its limit.
var ErrTooLarge = errors.New("the body is too large")

// ReadAll reads a body whose declared length is negative if unknown. It trusts
// that length for at most a megabyte before the bytes arrive.
func ReadAll(body io.ReadCloser, declared, limit int64) ([]byte, error) {
	var data bytes.Buffer
	var err error
	if declared <= limit {
		data.Grow(int(min(max(declared, 0), 1<<20)) + bytes.MinRead)
		_, err = data.ReadFrom(http.MaxBytesReader(nil, body, limit))
	}
	if _, over := errors.AsType[*http.MaxBytesError](err); over || declared > limit {
		return nil, fmt.Errorf("%w: the limit is %d bytes", ErrTooLarge, limit)
	}
	return data.Bytes(), err
}
