// Package gpu holds what the packages that use devices have in common.
package gpu

import "errors"

// ErrNotSupported is wrapped by errors that mean "this machine cannot", as
// opposed to "something broke".
var ErrNotSupported = errors.New("not supported here")
