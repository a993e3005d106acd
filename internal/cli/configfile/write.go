package configfile

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"
)

// WriteFlag names the flag that asks for [Write].
const WriteFlag = "write-config-to"

// AddWriteFlag comes after a command's other flags.
func AddWriteFlag(flags *pflag.FlagSet) {
	Remember(flags)
	flags.String(WriteFlag, "", "write these settings to a new `file` for --config, and exit")
}

// Remember prepares flags for [Text]. It comes before they are parsed.
func Remember(flags *pflag.FlagSet) {
	flags.VisitAll(func(flag *pflag.Flag) {
		if strings.HasSuffix(flag.Value.Type(), "func") {
			flag.Value = &remembered{Value: flag.Value}
		}
	})
}

// remembered is a flag that calls a function, and so could not otherwise say what it was given.
type remembered struct {
	pflag.Value
	text string
}

func (r *remembered) Set(text string) error { r.text = text; return r.Value.Set(text) }
func (r *remembered) String() string        { return r.text }

// Text returns a file from which [Apply] sets flags as they are now. Those at their defaults are comments, so that they
// follow later versions.
func Text(flags *pflag.FlagSet) (_ []byte, err error) {
	var text strings.Builder
	flags.VisitAll(func(flag *pflag.Flag) {
		if commandLineOnly(flag.Name) || flag.Hidden {
			return
		}
		entry, failed := yaml.Marshal(map[string]any{flag.Name: valueOf(flag)})
		err = errors.Join(err, failed)
		_, usage := pflag.UnquoteUsage(flag)
		text.WriteString("## " + strings.ReplaceAll(usage, "\n", " ") + "\n")
		for line := range strings.Lines(string(entry)) {
			if !flag.Changed {
				text.WriteString("# ")
			}
			text.WriteString(line)
		}
		text.WriteString("\n")
	})
	return []byte(text.String()), err
}

// Write puts [Text] in a new file.
func Write(path string, flags *pflag.FlagSet) error {
	text, err := Text(flags)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600) // a setting may be a credential
	if err != nil {
		return fmt.Errorf("--%s: %w; name a new file in a folder that you can write to", WriteFlag, err)
	}
	_, err = file.Write(text)
	return errors.Join(err, file.Close())
}

func commandLineOnly(name string) bool {
	return name == "config" || name == "help" || name == WriteFlag
}

func valueOf(flag *pflag.Flag) any {
	text := flag.Value.String()
	if list, ok := flag.Value.(pflag.SliceValue); ok {
		return list.GetSlice()
	} else if text == "[]" && isMap(flag) {
		return map[string]string{}
	} else if strings.HasPrefix(flag.Value.Type(), "stringTo") {
		return text[1 : len(text)-1] // pflag prints brackets that it does not read
	}
	return text
}

func isMap(flag *pflag.Flag) bool {
	return strings.HasPrefix(flag.Value.Type(), "stringTo") || strings.HasPrefix(flag.Value.Type(), "map")
}
