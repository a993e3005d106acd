package placement

import "slices"

// A scope is what a rule's answer depends on, besides the pod's template, and so how long it holds.
type scope uint8

const (
	ofNode    scope = iota // the Node alone: asked once
	ofPods                 // the pods on that node: asked again when they change
	ofDomains              // the pods on other nodes: asked for each pod, of counts that the survey keeps
	ofClaims               // the pod's own volumes and devices: asked of the most promising nodes first
	scopes
)

// A filter says why a node can't take a pod, or "" if it can.
type filter struct {
	refusal func(*attempt, *node) string
	scope   scope
	cure    Change // what might change the answer, besides a change to the nodes
	evict   bool   // whether preemption might
}

// filters are in stock's order, since a node is reported under the first that refuses it.
func filters() []filter {
	return []filter{
		{notNamed, ofNode, 0, false},
		{cordoned, ofNode, 0, false},
		{tainted, ofNode, 0, false},
		{notSelected, ofNode, 0, false},
		{portsTaken, ofPods, PodLeft, true},
		{lacksResources, ofPods, PodLeft, true},
		{diskInUse, ofClaims, PodLeft, true},
		{claimInUse, ofClaims, PodLeft | StorageChanged, true},
		{tooManyVolumes, ofClaims, PodLeft | StorageChanged, true},
		{volumesElsewhere, ofClaims, StorageChanged, false},
		{noVolumes, ofClaims, StorageChanged, false},
		{outsideTopology, ofNode, 0, false},
		{tooSkewed, ofDomains, PodLeft | PodArrived, true},
		{lacksCompany, ofDomains, PodLeft | PodArrived, false},
		{badCompany, ofDomains, PodLeft, true},
		{noDevices, ofClaims, DevicesChanged, false},
		{lacksFeatures, ofNode, 0, false},
	}
}

// also joins the reasons of a filter that has several.
func also(reasons, reason string) string {
	if reasons == "" {
		return reason
	}
	return reasons + "\n" + reason
}

// A score marks the nodes that can take a pod. The node with the highest weighted sum wins.
type score struct {
	weight int64
	scope  scope
	mark   func(*attempt, *node) int64
	scale  func(marks []int64) // brings marks between 0 and maxScore; nil if they are already
	// markAll stands in for mark and scale in the scope ofDomains. It is false if it has no opinion.
	markAll func(a *attempt, nodes []*node, marks []int64) bool
}

const maxScore = 100

// scores have stock's weights.
func scores() []score {
	return []score{
		{weight: 3, scope: ofNode, mark: softTaints, scale: fewestIsBest},
		{weight: 2, scope: ofNode, mark: preferredNode, scale: mostIsBest},
		{weight: 1, scope: ofNode, mark: imagesPresent},
		{weight: 1, scope: ofPods, mark: leastAllocated},
		{weight: 1, scope: ofPods, mark: balancedAllocation},
		{weight: 2, scope: ofDomains, markAll: evenSpread},
		{weight: 2, scope: ofDomains, markAll: goodCompany},
		{weight: 1, scope: ofClaims, mark: spareStorage},
		{weight: 2, scope: ofClaims, mark: firstChoices, scale: mostIsBest},
	}
}

func mostIsBest(marks []int64) {
	if most := slices.Max(marks); most > 0 {
		for i, mark := range marks {
			marks[i] = maxScore * mark / most
		}
	}
}

func fewestIsBest(marks []int64) {
	mostIsBest(marks)
	for i, mark := range marks {
		marks[i] = maxScore - mark
	}
}
