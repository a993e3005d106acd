//go:build linux

package nft

import (
	"errors"
	"fmt"
	"iter"
	"reflect"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// A Table is a pair of kernel tables of one name, for IPv4 and IPv6. Each exists
// while it has a chain. What an earlier process left stays in force until the first Commit.
type Table struct {
	conn      *Conn
	name      string
	onRestore func()
	halves    map[Family]*half // guarded by conn.mu
}

type half struct {
	table *nftables.Table
	known bool // the kernel holds what was last committed

	parts     map[string]part
	sets      ledger[string]
	chains    ledger[string]
	elements  ledger[Element]
	setDefs   map[string]Set
	chainDefs map[string]Chain
	edited    map[string]bool // chains whose rules have yet to be sent
}

// A part is a Content with its definitions left out, since thousands of parts share a few.
type part struct {
	sets, chains []string
	elements     []Element
}

// Put replaces the part of the table that is called name. Empty content removes it.
func (t *Table) Put(f Family, name string, c Content) {
	t.conn.mu.Lock()
	defer t.conn.mu.Unlock()
	h := t.halves[f]
	next := part{elements: c.Elements}
	for _, s := range c.Sets {
		next.sets = append(next.sets, s.Name)
		h.setDefs[s.Name] = s
	}
	for _, chain := range c.Chains {
		next.chains = append(next.chains, chain.Name)
		if !reflect.DeepEqual(h.chainDefs[chain.Name], chain) {
			h.chainDefs[chain.Name], h.edited[chain.Name] = chain, true
		}
	}
	h.count(+1, next)
	h.count(-1, h.parts[name])
	h.parts[name] = next
	if len(next.sets)+len(next.chains)+len(next.elements) == 0 {
		delete(h.parts, name)
	}
}

func (h *half) count(by int, p part) {
	h.sets.count(by, p.sets...)
	h.chains.count(by, p.chains...)
	h.elements.count(by, p.elements...)
}

// Commit brings the kernel up to date, wholly or not at all.
func (t *Table) Commit() error {
	t.conn.mu.Lock()
	defer t.conn.mu.Unlock()
	err := t.conn.transact(func(tx *nftables.Conn) error {
		return errors.Join(t.halves[IPv4].write(tx), t.halves[IPv6].write(tx))
	})
	for _, h := range t.halves {
		h.settle()
		h.known = err == nil
	}
	if err != nil {
		return fmt.Errorf("write nftables table %s: %w", t.name, err)
	}
	return nil
}

// write queues the changes, in an order in which nothing refers to what does not exist.
func (h *half) write(tx *nftables.Conn) error {
	empty := len(h.chains.wanted) == 0
	if empty && h.known && len(h.chains.had) == 0 {
		return nil
	}
	recent := h.recentKeys(tx)
	if err := h.prepare(tx, empty); err != nil || empty {
		return err
	}
	var errs []error
	for name := range h.sets.added() {
		errs = append(errs, tx.AddSet(h.set(name), nil))
		for some := range slices.Chunk(recent[name], 1000) {
			errs = append(errs, tx.SetAddElements(h.set(name), some))
		}
	}
	for name := range h.chains.added() {
		tx.AddChain(h.chain(name))
		h.edited[name] = true
	}
	for name := range h.edited {
		if chain := h.chain(name); h.chains.wanted[name] > 0 {
			tx.FlushChain(chain)
			for _, rule := range h.chainDefs[name].Rules {
				tx.AddRule(&nftables.Rule{Table: h.table, Chain: chain, Exprs: rule})
			}
		}
	}
	errs = append(errs, h.send(tx.SetDeleteElements, h.elements.removed()), h.send(tx.SetAddElements, h.elements.added()))
	for name := range h.chains.removed() {
		tx.FlushChain(h.chain(name))
	}
	for name := range h.chains.removed() {
		tx.DelChain(h.chain(name))
	}
	for name := range h.sets.removed() {
		tx.DelSet(h.set(name))
	}
	return errors.Join(errs...)
}

// recentKeys returns what rules have added to the sets of a table that is about to be replaced, by set.
func (h *half) recentKeys(tx *nftables.Conn) map[string][]nftables.SetElement {
	if h.known {
		return nil
	}
	keys := map[string][]nftables.SetElement{}
	for name := range h.sets.wanted {
		if h.setDefs[name].Kind != OfRecentKeys {
			continue
		}
		found, _ := tx.GetSetElements(h.set(name)) // none, if the kernel has no such set
		for _, e := range found {
			if e.Expires > 0 {
				keys[name] = append(keys[name], nftables.SetElement{Key: e.Key, Timeout: e.Expires})
			}
		}
	}
	return keys
}

// prepare deletes a kernel table that is unwanted or of unknown content, and makes one that is missing.
func (h *half) prepare(tx *nftables.Conn, empty bool) error {
	if empty || !h.known {
		_, err := tx.ListTableOfFamily(h.table.Name, h.table.Family)
		if err == nil {
			tx.DelTable(h.table)
		} else if !errors.Is(err, unix.ENOENT) {
			return err
		}
		h.sets.startOver()
		h.chains.startOver()
		h.elements.startOver()
	}
	if !empty && len(slices.Collect(h.chains.added())) > 0 {
		tx.AddTable(h.table)
	}
	return nil
}

func (h *half) settle() {
	for name := range h.sets.had {
		if h.sets.wanted[name] == 0 {
			delete(h.setDefs, name)
		}
	}
	for name := range h.chains.had {
		if h.chains.wanted[name] == 0 {
			delete(h.chainDefs, name)
		}
	}
	h.sets.settle()
	h.chains.settle()
	h.elements.settle()
	h.edited = map[string]bool{}
}

func (h *half) send(op func(*nftables.Set, []nftables.SetElement) error, elements iter.Seq[Element]) error {
	bySet := map[string][]nftables.SetElement{}
	for e := range elements {
		element := nftables.SetElement{Key: []byte(e.Key), Val: []byte(e.Value)}
		if h.setDefs[e.Set].Kind == OfChains {
			element.VerdictData = &expr.Verdict{Kind: expr.VerdictGoto, Chain: string(e.Value)}
		}
		bySet[e.Set] = append(bySet[e.Set], element)
	}
	for name, all := range bySet {
		for some := range slices.Chunk(all, 180) { // a netlink attribute holds 64 KiB, and a chain's name 256 bytes
			if err := op(&nftables.Set{Table: h.table, Name: name}, some); err != nil {
				return err
			}
		}
	}
	return nil
}

func (h *half) chain(name string) *nftables.Chain {
	chain := &nftables.Chain{Table: h.table, Name: name}
	if hook := h.chainDefs[name].Hook; hook != (Hook{}) {
		chain.Type, chain.Hooknum, chain.Priority = hook.typ, new(nftables.ChainHook(hook.stage)), &hook.priority
	}
	return chain
}

func (h *half) set(name string) *nftables.Set {
	// Sets are found by name. Without an ID the library would draw one from an unguarded global.
	set := &nftables.Set{Table: h.table, Name: name, ID: 1, KeyType: typeOf(h.setDefs[name].Key...)}
	switch h.setDefs[name].Kind {
	case OfChains:
		set.IsMap, set.DataType = true, nftables.TypeVerdict
	case OfEndpoints:
		set.IsMap, set.DataType = true, typeOf(Family(h.table.Family).Destination(), DestinationPort())
	case OfRecentKeys:
		set.Dynamic, set.HasTimeout = true, true
	}
	return set
}

func typeOf(fields ...Field) nftables.SetDatatype {
	var types []nftables.SetDatatype
	for _, f := range fields {
		types = append(types, f.typ)
	}
	return nftables.MustConcatSetType(types...)
}
