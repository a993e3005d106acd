package placement

import "slices"

// A scope is what a rule's answer depends on, besides the pod's template, and so how long it holds.
type scope uint8

const (
	ofNode scope = iota // the Node alone
	ofPods              // also the pods on that node
)

// A filter says why a node can't take a pod, or "" if it can.
type filter struct {
	refusal func(*attempt, *node) string
	scope   scope
	cure    Change // what might change the answer, besides a change to the nodes
}

// filters are in stock's order, since a node is reported under the first that refuses it.
func filters() []filter {
	return []filter{
		{cordoned, ofNode, 0},
		{tainted, ofNode, 0},
		{notSelected, ofNode, 0},
		{portsTaken, ofPods, PodLeft},
		{lacksResources, ofPods, PodLeft},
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
	mark   func(*survey, *node) int64
	scope  scope
	scale  func(marks []int64) // brings marks between 0 and maxScore; nil if they are already
	weight int64
}

const maxScore = 100

// scores have stock's weights.
func scores() []score {
	return []score{
		{softTaints, ofNode, fewestIsBest, 3},
		{preferredNode, ofNode, mostIsBest, 2},
		{leastAllocated, ofPods, nil, 1},
		{balancedAllocation, ofPods, nil, 1},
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
