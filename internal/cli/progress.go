//go:build linux

package cli

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"
)

// A progressBar redraws one line of a terminal. Anywhere else it writes nothing, so logs and pipes stay clean.
type progressBar struct {
	out   io.Writer // nil if it is no terminal
	width int
	label string
	shown string
}

func newProgressBar(out io.Writer, label string) *progressBar {
	b := &progressBar{label: label, width: 80}
	if f, ok := out.(*os.File); ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" {
		if width, _, _ := term.GetSize(int(f.Fd())); width > 0 {
			b.width = width
		}
		b.out = out
	}
	b.draw(label)
	return b
}

func (b *progressBar) update(done, total int64) {
	const cells = 20
	if total > 0 {
		percent := int(100 * done / total)
		b.draw(fmt.Sprintf("[%-*s] %3d%% of %.1f MB  %s", cells, strings.Repeat("=", percent*cells/100), percent, float64(total)/1e6, b.label))
	}
}

func (b *progressBar) erase() { b.draw("") }

// draw cuts the line short of the edge: one that wrapped could not be redrawn.
func (b *progressBar) draw(line string) {
	if b.out != nil && line != b.shown {
		b.shown = line
		_, _ = fmt.Fprintf(b.out, "\r%.*s\x1b[K", b.width-1, line)
	}
}
