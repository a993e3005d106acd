// Package printable keeps other people's text from steering a terminal.
package printable

import (
	"strings"
	"unicode"
)

// Line returns text with a space for each character that a terminal would act on: escapes, line breaks, tabs, and the
// marks that turn the direction of writing.
func Line(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
}
