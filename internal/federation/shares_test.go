package federation

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/federation/member"
	"proa.dev/proa/internal/federation/placement"
	"proa.dev/proa/internal/store"
)

// A model is one Deployment in some members, which carry out orders at once and get replicas ready slowly.
type model struct {
	subject *subject
	spec    api.PlacementSpec
	ledger  *api.Assignment
	members []*modelMember
}

type modelMember struct {
	api.Cluster
	lost, overdue   bool
	copy            *member.Copy
	replicas, ready int32
}

func (m *model) decide() {
	s := &situation{
		Timing: DefaultTiming(), key: store.Key{Resource: "deployments.apps", Name: "web"}, hub: "hub", now: time.Now(),
		subject: m.subject, fate: api.Deleting, old: m.ledger, policy: placement.Policy{Spec: m.spec}, others: alone{},
	}
	for _, c := range m.members {
		site := &site{name: c.Name, cluster: &c.Cluster, labels: "same", link: &link{}, State: member.State{Lost: s.now}, overdue: c.lost && c.overdue}
		if !c.lost {
			site.State, site.copy, site.judged, site.ready = member.State{Member: &member.Member{}}, c.copy, c.copy, c.ready
		}
		s.sites = append(s.sites, site)
	}
	s.decide()
	m.ledger = s.next
	for i, site := range s.sites {
		switch c := m.members[i]; site.order {
		case apply:
			c.replicas, c.ready = *site.entry.Desired, min(c.ready, *site.entry.Desired)
			c.copy = &member.Copy{UID: "copy", Hub: "hub", Origin: "web", Stamp: stampOf(site.variant.digest, site.entry.Desired, nil)}
		case remove:
			c.copy, c.replicas, c.ready = nil, 0, 0
		}
	}
}

type alone struct{}

func (alone) awaited([]store.Key, string) string { return "" }
func (alone) lingering(string, bool) bool        { return false }

// serving counts the ready replicas that the hub can see.
func (m *model) serving() (ready int32) {
	for _, c := range m.members {
		if !c.lost {
			ready += c.ready
		}
	}
	return ready
}

func (m *model) disturb(r *rand.Rand) {
	switch c := m.members[r.IntN(len(m.members))]; r.IntN(12) {
	case 0:
		m.subject.replicas = r.Int32N(20)
	case 1:
		m.spec = api.PlacementSpec{Rebalance: new(r.IntN(2) == 0)}
		for _, c := range m.members {
			if r.IntN(3) > 0 {
				m.spec.Clusters = append(m.spec.Clusters, api.ClusterRule{Name: c.Name, Weight: new(r.Int32N(4)), Min: r.Int32N(2)})
			}
		}
	case 2:
		c.Spec.State = []api.ClusterState{api.Active, api.Active, api.Cordoned, api.Draining, api.Paused}[r.IntN(5)]
	case 3:
		c.lost, c.overdue = r.IntN(3) == 0, r.IntN(2) == 0
	default:
		c.ready = min(c.ready+r.Int32N(6), c.replicas)
	}
}

func (m *model) String() string {
	var words []string
	for _, c := range m.members {
		words = append(words, fmt.Sprintf("%s %s lost=%t %d/%d", c.Name, c.Spec.State, c.lost, c.ready, c.replicas))
	}
	return fmt.Sprintf("%d replicas: %s", m.subject.replicas, strings.Join(words, ", "))
}

func TestNoMoveCostsAReadyReplicaAndEveryMoveEnds(t *testing.T) {
	for seed := range uint64(300) {
		r := rand.New(rand.NewPCG(seed, 1))
		m := &model{subject: &subject{
			obj: &appsv1.Deployment{}, ref: api.Reference{UID: "web"}, replicasPath: []string{"spec", "replicas"}, replicas: 10, plain: &variant{digest: "d"},
		}}
		for i := range 4 {
			m.members = append(m.members, &modelMember{Cluster: api.Cluster{ObjectMeta: metav1.ObjectMeta{Name: strconv.Itoa(i)}, Spec: api.ClusterSpec{State: api.Active}}})
		}
		for range 100 {
			total := m.subject.replicas
			m.disturb(r)
			before, owed := m.String(), min(m.serving(), m.subject.replicas)
			// Scaling down takes from every member at once, as it would take any pod in one cluster.
			if m.decide(); m.serving() < owed && m.subject.replicas >= total {
				t.Fatalf("seed %d: from\n%s to\n%s\n%+v", seed, before, m, m.ledger.Clusters)
			}
		}
		for range 5 {
			for _, c := range m.members {
				c.lost, c.Spec.State, c.ready = false, api.Active, c.replicas
			}
			m.decide()
		}
		if m.serving() != m.subject.replicas {
			t.Fatalf("seed %d ends with %s\n%+v", seed, m, m.ledger.Clusters)
		}
	}
}
