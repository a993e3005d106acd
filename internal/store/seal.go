//go:build !sealed

package store

// A seal detects writes to a shared object, in builds with the tag "sealed". Here it costs nothing.
type seal struct{}

func (*seal) close(Object) {}
func (*Item) checkSeal()   {}
func (*Store) checkSeals() {}
