package registry

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
)

// Age says how long ago t was, as tables show it.
func Age(t metav1.Time) string {
	if t.IsZero() {
		return "<unknown>"
	}
	return duration.HumanDuration(time.Since(t.Time))
}

// withStandardColumns fills in Name, Age and Created At. Name comes first, unless the kind places it.
func withStandardColumns(columns []Column[Object]) []Column[Object] {
	if len(columns) == 0 {
		columns = []Column[Object]{{Name: "Age"}}
	}
	if !slices.ContainsFunc(columns, func(c Column[Object]) bool { return c.Name == "Name" && (c.Value == nil || c.Format == "name") }) {
		columns = slices.Insert(columns, 0, Column[Object]{Name: "Name"})
	}
	for i := range columns {
		switch c := &columns[i]; {
		case c.Value == nil && c.Name == "Name":
			c.Format, c.Description = "name", metav1.ObjectMeta{}.SwaggerDoc()["name"]
			c.Value = func(obj Object) any { return obj.GetName() }
		case c.Value == nil && c.Name == "Age":
			c.Description = metav1.ObjectMeta{}.SwaggerDoc()["creationTimestamp"]
			c.Value = func(obj Object) any { return Age(obj.GetCreationTimestamp()) }
		case c.Value == nil && c.Name == "Created At":
			c.Type, c.Description = "date", metav1.ObjectMeta{}.SwaggerDoc()["creationTimestamp"]
			c.Value = func(obj Object) any { return obj.GetCreationTimestamp().UTC().Format(time.RFC3339) }
		}
	}
	return columns
}

// WithColumn returns an endpoint like e whose table has one more column.
func (e *Endpoint) WithColumn(c Column[Object]) *Endpoint {
	wider := *e
	wider.columns = append(slices.Clip(e.columns), c)
	return &wider
}

// Header returns the columns of the endpoint's table.
func (e *Endpoint) Header() []metav1.TableColumnDefinition {
	header := make([]metav1.TableColumnDefinition, len(e.columns))
	for i, c := range e.columns {
		header[i] = metav1.TableColumnDefinition{Name: c.Name, Type: cmp.Or(c.Type, "string"), Format: c.Format, Description: c.Description}
		if c.Wide {
			header[i].Priority = 1
		}
	}
	return header
}

// Row returns the cells that the endpoint's table shows for obj.
func (e *Endpoint) Row(obj Object) []any {
	cells := make([]any, len(e.columns))
	for i, c := range e.columns {
		cells[i] = c.Value(obj)
	}
	return cells
}

// FirstFew returns the start of a list, as tables show it.
func FirstFew(items []string) string {
	const few = 3
	if len(items) <= few {
		return strings.Join(items, ",")
	}
	return fmt.Sprintf("%s + %d more...", strings.Join(items[:few], ","), len(items)-few)
}
