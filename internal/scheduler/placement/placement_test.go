package placement

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"proa.dev/proa/internal/control/controltest"
	"proa.dev/proa/internal/store"
)

// TestCases places each pod that has no node, in the order given, and assumes the result. A node has
// 4 CPUs, 8 GiB, room for 110 pods and a hostname label unless the case says otherwise, and
// requests={…} and zone=… are short for the obvious.
func TestCases(t *testing.T) {
	controltest.Run(t, "testdata/*.txtar", func(t *testing.T, tc controltest.Case) string {
		given := expand(tc.File("given"))
		snapshot := controltest.Snapshot(t, given)
		c := NewCluster(snapshot, rand.New(rand.NewPCG(1, 1)))
		for item := range snapshot.Select(store.Query{}) {
			c.Observe(nil, item.Object)
		}
		var out strings.Builder
		for _, obj := range controltest.Objects(t, given) {
			if pod, isPod := obj.(*corev1.Pod); isPod && pod.Spec.NodeName == "" {
				out.WriteString(placeAndTell(t, c, pod))
			}
		}
		return out.String()
	})
}

func expand(given string) string {
	var out strings.Builder
	for line := range strings.Lines(given) {
		if words := strings.Fields(line); len(words) > 1 && words[0] == "node" {
			host := words[1]
			if before, _, isRange := strings.Cut(host, "{"); isRange {
				host = before + "$i"
			}
			line = fmt.Sprintf("node %s status.allocatable={cpu: 4, memory: 8Gi, pods: 110} labels={kubernetes.io/hostname: %s} %s\n",
				words[1], host, strings.Join(words[2:], " "))
		}
		out.WriteString(line)
	}
	return strings.NewReplacer(
		" requests=", " spec.containers.0.resources.requests=",
		".required=", ".requiredDuringSchedulingIgnoredDuringExecution=", ".preferred=", ".preferredDuringSchedulingIgnoredDuringExecution=",
	).Replace(regexp.MustCompile(` zone=(\S+)`).ReplaceAllString(out.String(), " labels={topology.kubernetes.io/zone: $1}"))
}

// placeAndTell names all the nodes that tie for best and takes the first, so that no case passes by the luck of the draw.
func placeAndTell(t *testing.T, c *Cluster, pod *corev1.Pod) string {
	place, refusal := c.Place(t.Context(), pod, controltest.Now())
	if refusal != nil {
		text := fmt.Sprintf("%s: %s\n", pod.Name, strings.Replace(cmp.Or(refusal.Message, "waits"), " preemption:", "\n    preemption:", 1))
		if c.Nominate(pod, refusal.Nominated); refusal.Nominated != "" {
			text += fmt.Sprintf("    nominated to %s, evicting %v, displacing %v\n", refusal.Nominated, names(refusal.Victims), names(refusal.Displaced))
		}
		return text + controltest.Format(refusal.Release)
	}
	ties := sets.New(place.Node)
	for range 100 {
		again, _ := c.Place(t.Context(), pod, controltest.Now())
		if ties.Insert(again.Node); again.Node < place.Node {
			place = again
		}
	}
	c.Assume(pod, place)
	return fmt.Sprintf("%s -> %s\n%s", pod.Name, strings.Join(sets.List(ties), " or "), controltest.Format(place.Prepare))
}

func names(pods []*corev1.Pod) (list []string) {
	for _, pod := range pods {
		list = append(list, pod.Name)
	}
	return list
}
