package ownership

import "slices"

// effect is what a write does to one path.
type effect uint8

const (
	untouched effect = iota // though something below it changed
	written                 // added or modified
	removed
)

// change is a node in a tree of paths. The tree is a slice in depth-first
// order, with siblings sorted by key, so recording one allocates nothing.
type change struct {
	key    key
	effect effect
	end    int // the index after its last descendant
}

// changes is the tree of paths that a write touches. The root is at index 0.
type changes struct {
	nodes []change
	depth int // of the node being recorded

	// unusual means that the tree is incomplete, and the write is one for the library.
	unusual bool
}

// record replaces the tree with the children that walk adds to a new root.
func (c *changes) record(walk func()) {
	c.nodes, c.depth = append(c.nodes[:0], change{}), 0
	walk()
	c.nodes[0].end = len(c.nodes)
}

// maxDepth bounds the cost of comparing and editing, which look at a value once for each changed ancestor.
const maxDepth = 64

// begin adds a node. Its children follow, then a call of finish.
func (c *changes) begin(k key, e effect, s *scope) (at int) {
	if s != nil && s.unowned {
		e = untouched
	}
	if c.depth++; c.depth > maxDepth {
		c.unusual = true
	}
	c.nodes = append(c.nodes, change{key: k, effect: e})
	return len(c.nodes) - 1
}

func (c *changes) finish(at int) {
	c.depth--
	if at == len(c.nodes)-1 && c.nodes[at].effect == untouched {
		c.nodes = c.nodes[:at]
		return
	}
	c.nodes[at].end = len(c.nodes)
}

func (c *changes) writesAny() bool {
	return slices.ContainsFunc(c.nodes, func(n change) bool { return n.effect == written })
}

// effectOn says what happened to a path whose value differs. A container that
// was there before and after is untouched, unless it changed as a whole.
func effectOn(before, after, whole bool) effect {
	switch {
	case !after:
		return removed
	case !before || whole:
		return written
	}
	return untouched
}

// scope says which paths below some point a write can own. A nil scope allows all.
type scope struct {
	children map[key]*scope
	closed   bool // children that aren't listed are ignored
	ignored  bool // with all that is below
	unowned  bool // though its children can be owned
}

func newScope(only, except [][]string) *scope {
	root := &scope{}
	for _, path := range only {
		s := root
		for _, name := range path {
			s.closed = true
			s = s.add(name)
		}
	}
	// Nobody owns the fields that identify an object or that only the server sets.
	except = append(slices.Clone(except), []string{"apiVersion"}, []string{"kind"})
	for _, name := range []string{"name", "namespace", "uid", "selfLink", "clusterName", "creationTimestamp", "generation", "resourceVersion", "managedFields"} {
		except = append(except, []string{"metadata", name})
	}
	for _, path := range except {
		root.find(path).ignored = true
	}
	root.find([]string{"metadata"}).unowned = true
	return root
}

func (s *scope) add(name string) *scope {
	k := fieldKey(name)
	if s.children == nil {
		s.children = map[key]*scope{}
	}
	if s.children[k] == nil {
		s.children[k] = &scope{}
	}
	return s.children[k]
}

// find returns the scope of path without letting more in.
func (s *scope) find(path []string) *scope {
	for _, name := range path {
		if _, allowed := s.enter(fieldKey(name)); !allowed {
			return &scope{}
		}
		s = s.add(name)
	}
	return s
}

func (s *scope) enter(k key) (child *scope, allowed bool) {
	if s == nil {
		return nil, true
	}
	if child = s.children[k]; child == nil && s.closed {
		child = s.children["f:"+anyItem]
		return child, child != nil
	}
	return child, child == nil || !child.ignored
}
