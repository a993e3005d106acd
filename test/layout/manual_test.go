package layout

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// pages returns the Markdown files without their blocks of code, by path.
func pages(t *testing.T) map[string]string {
	found, code := map[string]string{}, regexp.MustCompile("(?s)```.*?```")
	for _, pattern := range []string{"*.md", "docs/*.md", "examples/*/*.md", "test/*/*.md"} {
		paths, _ := filepath.Glob("../../" + pattern) // fails only for a bad pattern
		for _, path := range paths {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			found[path] = code.ReplaceAllString(string(text), "")
		}
	}
	return found
}

func anchorsIn(text string) (anchors []string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(text, -1) {
		words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
		anchors = append(anchors, strings.ReplaceAll(words, " ", "-"))
	}
	return anchors
}

func TestLinksResolve(t *testing.T) {
	pages := pages(t)
	for page, text := range pages {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)#?([^):]*)\)`).FindAllStringSubmatch(text, -1) {
			target, anchor := page, link[2]
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if anchor != "" && !slices.Contains(anchorsIn(pages[target]), anchor) {
				t.Errorf("%s: %s has no heading #%s", page, target, anchor)
			}
		}
	}
}

func TestTheREADMEListsEveryPage(t *testing.T) {
	pages := pages(t)
	_, table, _ := strings.Cut(pages["../../README.md"], "## Manual")
	for page := range pages {
		if name := strings.TrimPrefix(page, "../../"); strings.HasPrefix(name, "docs/") && !strings.Contains(table, "("+name+")") {
			t.Errorf("%s is not in the README's table", name)
		}
	}
}

func TestEveryPackageSaysWhatItOwns(t *testing.T) {
	for _, line := range goList(t, "-f", "{{if .GoFiles}}{{.ImportPath}} {{.Doc}}{{end}}", "./...") {
		if words := strings.Fields(line); len(words) == 1 {
			t.Errorf("%s has no doc comment", words[0])
		}
	}
}
