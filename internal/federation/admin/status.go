package admin

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/kinds/federation"
	"proa.dev/proa/internal/printable"
)

// Status describes the members, the split of each workload, and whatever is not as declared. An empty namespace is all.
func (h *Hub) Status(ctx context.Context, namespace string) error {
	clusters, err := h.Clusters.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	assignments, err := h.assignments(ctx)
	if err != nil {
		return err
	}
	assignments = slices.DeleteFunc(assignments, func(a api.Assignment) bool { return namespace != "" && a.Object.Namespace != namespace })
	return draw(h.Out, clusters.Items, assignments)
}

func (h *Hub) assignments(ctx context.Context) ([]api.Assignment, error) {
	list, err := h.Assignments.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(list.Items, func(a, b api.Assignment) int {
		return cmp.Or(strings.Compare(a.Object.Namespace, b.Object.Namespace), strings.Compare(a.Name, b.Name))
	})
	return list.Items, nil
}

// A page is text whose tabs line up. Some of its words come from members, which must not steer a terminal.
type page struct{ *tabwriter.Writer }

func (p page) line(cells ...string) {
	for i := range cells {
		cells[i] = printable.Line(cells[i])
	}
	_, _ = fmt.Fprintln(p, strings.TrimRight(strings.Join(cells, "\t"), "\t")) // Flush reports a failure
}

func draw(w io.Writer, clusters []api.Cluster, assignments []api.Assignment) error {
	p := page{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)}
	p.members(clusters, assignments)
	quiet := 0
	for _, a := range assignments {
		if slices.ContainsFunc(a.Clusters, isWorthALine) || slices.ContainsFunc(a.Conditions, isFault) {
			p.object(&a)
		} else {
			quiet++
		}
	}
	if quiet > 0 {
		p.line()
		p.line(fmt.Sprintf("Other objects, all as declared: %d", quiet))
	}
	return p.Flush()
}

func isWorthALine(c api.Copy) bool { return c.Desired != nil || c.State != api.Applied }

func isFault(c metav1.Condition) bool {
	return (c.Status == metav1.ConditionTrue) == (c.Type == api.UnknownCopies)
}

func (p page) members(clusters []api.Cluster, assignments []api.Assignment) {
	if len(clusters) == 0 {
		p.line("There are no members; add one with `proa federation join`.")
		return
	}
	copies := map[string]int{}
	for _, a := range assignments {
		for _, c := range a.Clusters {
			copies[c.Cluster]++
		}
	}
	p.line("MEMBER", "STATUS", "STATE", "VERSION", "REGION", "COPIES")
	for _, c := range clusters {
		p.line(c.Name, federation.Health(&c), string(c.Spec.State), cmp.Or(c.Status.Version, "-"), cmp.Or(c.Status.Region, "-"), fmt.Sprint(copies[c.Name]))
	}
	for _, c := range clusters {
		for _, condition := range c.Status.Conditions {
			if isFault(condition) {
				p.line("! " + c.Name + ": " + cmp.Or(condition.Message, condition.Reason))
			}
		}
	}
}

func (p page) object(a *api.Assignment) {
	var ready, desired, most int32
	for _, c := range a.Clusters {
		if c.Desired != nil {
			ready, desired, most = ready+c.Ready, desired+*c.Desired, max(most, *c.Desired, c.Ready)
		}
	}
	heading := title(a.Object)
	if a.Deleted {
		heading += ", deleted"
	} else if most > 0 {
		heading += fmt.Sprintf(", %d of %d ready", ready, desired)
	}
	if a.Placement != "" {
		heading += ", placement " + a.Placement
	}
	p.line()
	p.line(heading)
	for _, c := range a.Clusters {
		var fault string
		if c.State != api.Applied {
			fault = strings.TrimSuffix(string(c.State)+": "+c.Reason, ": ")
		}
		if c.Desired != nil {
			p.line("  "+c.Cluster, bar(c.Ready, *c.Desired, most), fmt.Sprintf("%d/%d", c.Ready, *c.Desired), fault)
		} else if fault != "" {
			p.line("  "+c.Cluster, fault)
		}
	}
	for _, condition := range a.Conditions {
		if isFault(condition) {
			p.line("  ! " + cmp.Or(condition.Message, condition.Reason))
		}
	}
}

// bar has a cell for each replica, or fewer if the longest of an object's bars would be too wide.
func bar(ready, desired, most int32) string {
	const widest = 30
	scale := max(int64(most), widest)
	cells := func(replicas int32) int { return int((int64(max(replicas, 0))*widest + scale - 1) / scale) }
	return strings.Repeat("█", cells(ready)) + strings.Repeat("░", max(cells(desired)-cells(ready), 0))
}

func title(obj api.Reference) string {
	text := printable.Line(strings.ToLower(obj.Kind) + "/" + obj.Name)
	if obj.Namespace != "" {
		text += " in " + obj.Namespace
	}
	return text
}
