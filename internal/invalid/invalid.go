// Package invalid marks the errors that are the caller's mistake, and so will not go away on a retry.
package invalid

import (
	"errors"
	"fmt"
)

// Error says what is wrong with a call or a command.
type Error string

func (e Error) Error() string { return string(e) }

// Errorf formats an Error.
func Errorf(format string, args ...any) error { return Error(fmt.Sprintf(format, args...)) }

// Is reports whether err is or wraps an Error.
func Is(err error) bool {
	_, is := errors.AsType[Error](err)
	return is
}
