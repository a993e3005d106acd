package authn

import (
	"crypto/x509"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"time"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"

	"proa.dev/proa/internal/auth/claim"
	"proa.dev/proa/internal/join"
)

const requestsPath = "/apis/certificates.k8s.io/v1/certificatesigningrequests"

// A standing is what a node's certificate says of it. The node's claim has the last word, at each request.
type standing struct {
	node, mark, since string
	lapsed            bool
}

// asNode notes the node, if any, that a verified certificate is of.
func (p *peer) asNode(leaf *x509.Certificate) *peer {
	node, ofNode := claim.NodeOf(leaf.Subject.CommonName)
	if !ofNode {
		return p
	}
	p.standing = &standing{node: node, mark: claim.MarkOf(leaf), since: claim.Since(leaf.NotBefore)}
	if who := p.user.User; p.standing.mark != "" {
		extra := map[string][]string{claim.MarkExtra: {p.standing.mark}, claim.SinceExtra: {p.standing.since}}
		maps.Copy(extra, who.GetExtra())
		p.user = &authenticator.Response{User: &user.DefaultInfo{Name: who.GetName(), UID: who.GetUID(), Groups: who.GetGroups(), Extra: extra}}
	}
	return p
}

// lapsed returns who holds a joined node's certificate that has expired but was once good, or nil. A machine that was
// switched off has nothing else to show.
func (c *certificates) lapsed(presented []*x509.Certificate) *peer {
	leaf := presented[0]
	node, isNode := strings.CutPrefix(leaf.Subject.CommonName, join.NodePrefix)
	if !isNode || claim.MarkOf(leaf) == "" || time.Now().Before(leaf.NotAfter) {
		return nil
	}
	if _, err := c.users.verify(presented, leaf.NotAfter); err != nil {
		return nil
	}
	who := &user.DefaultInfo{Name: join.LapsedPrefix + node, Groups: []string{join.LapsedGroup, user.AllAuthenticated}}
	p := (&peer{user: &authenticator.Response{User: who}, until: time.Now().Add(time.Second)}).asNode(leaf)
	p.standing.lapsed = true
	return p
}

// check refuses a deleted node, and lets one whose latest certificate has expired do nothing but ask for another.
func (c *certificates) check(s *standing, r *http.Request) error {
	view := c.store.Snapshot()
	switch {
	case !claim.Stands(view, s.node, s.mark):
		return fmt.Errorf("the certificate is not that of the present node %s", s.node)
	case s.lapsed && (r.URL.Path != requestsPath || !claim.IsLatest(claim.Of(view, s.node), s.since)):
		return fmt.Errorf("the certificate of the node %s has expired", s.node)
	}
	return nil
}
