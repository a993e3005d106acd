// Package configfile sets flags from a YAML file whose keys are their names, so the two can never drift apart.
package configfile

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"
)

// Apply sets each flag that the file at path names, unless the command line has set it.
func Apply(path string, flags *pflag.FlagSet) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf("read the config file: %w", err)
	}
	settings, err := parse(data)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	seen := map[string]int{}
	for i := 0; i < len(settings); i += 2 {
		key, value := settings[i], settings[i+1]
		switch flag := flags.Lookup(key.Value); {
		case commandLineOnly(key.Value):
			err = fmt.Errorf("%q works only on the command line", key.Value)
		case flag == nil:
			err = fmt.Errorf("unknown key %q%s", key.Value, Suggest(key.Value, flags, ""))
		case seen[key.Value] > 0:
			err = fmt.Errorf("%q is already set on line %d", key.Value, seen[key.Value])
		case !flag.Changed:
			if err = set(flag, value); err != nil {
				err = fmt.Errorf("%s: %w", key.Value, err)
			}
			flag.Changed = true
		}
		if err != nil {
			return fmt.Errorf("%s:%d: %w", path, key.Line, err)
		}
		seen[key.Value] = key.Line
	}
	return nil
}

// parse returns the file's keys and values in turn. They stay text, so that a flag sees 1.10 or 0600 as written.
func parse(data []byte) ([]*yaml.Node, error) {
	var settings []*yaml.Node
	for documents := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		if err := documents.Decode(&document); errors.Is(err, io.EOF) {
			return settings, nil
		} else if err != nil {
			return nil, err
		}
		top := document.Content[0]
		if top.Kind != yaml.MappingNode && top.Tag != "!!null" {
			return nil, fmt.Errorf("line %d: want `flag-name: value`", top.Line)
		}
		settings = append(settings, top.Content...)
	}
}

func set(flag *pflag.Flag, value *yaml.Node) error {
	if value.Kind == yaml.AliasNode {
		value = value.Alias
	}
	items, err := texts(value.Content)
	if err != nil {
		return err
	}
	list, takesList := flag.Value.(pflag.SliceValue)
	takesMap := isMap(flag)
	switch {
	case value.Tag == "!!null":
		return errors.New("it has no value; give one, or remove the key")
	case value.Kind == yaml.ScalarNode:
		if err := flag.Value.Set(value.Value); err != nil {
			return fmt.Errorf("%q is not a valid %s: %w", value.Value, flag.Value.Type(), err)
		}
		return nil
	case value.Kind == yaml.SequenceNode && takesList:
		return list.Replace(items)
	case value.Kind == yaml.MappingNode && takesMap:
		for i := 0; i < len(items) && err == nil; i += 2 {
			err = flag.Value.Set(quote(items[i] + "=" + items[i+1]))
		}
		return err
	case takesList:
		return errors.New("want a list")
	case takesMap:
		return errors.New("want a map")
	}
	return errors.New("want a single value")
}

func texts(nodes []*yaml.Node) ([]string, error) {
	var items []string
	for _, node := range nodes {
		if node.Kind == yaml.AliasNode {
			node = node.Alias
		}
		if node.Kind != yaml.ScalarNode {
			return nil, fmt.Errorf("line %d: want a single value", node.Line)
		}
		items = append(items, node.Value)
	}
	return items, nil
}

// quote keeps a comma in a map's entry from splitting it. pflag reads CSV when it sees a second "=".
func quote(entry string) string {
	if strings.Count(entry, "=") == 1 {
		return entry
	}
	var line strings.Builder
	_ = csv.NewWriter(&line).WriteAll([][]string{{entry}}) // writing to memory can't fail
	return line.String()
}

// Suggest returns "; did you mean ...?" with the flag whose name is nearest, written after prefix.
func Suggest(name string, flags *pflag.FlagSet, prefix string) string {
	// Cobra measures the distance between words, but only for commands.
	var known cobra.Command
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Name != "help" && flag.Name != "config" {
			known.AddCommand(&cobra.Command{Use: flag.Name, Hidden: flag.Hidden, Run: func(*cobra.Command, []string) {}})
		}
	})
	const longestName = 64
	for known.SuggestionsMinimumDistance = range longestName {
		if nearest := known.SuggestionsFor(name); len(nearest) > 0 {
			return fmt.Sprintf("; did you mean %q?", prefix+nearest[0])
		}
	}
	return ""
}
