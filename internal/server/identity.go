package server

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/store"
)

// Each server holds a Lease that says where it is. The Service of the API server leads to those that are kept up.
const (
	identityLabel     = "apiserver.kubernetes.io/identity"
	identityValue     = "kube-apiserver"
	addressAnnotation = "kubernetes.io/peer-advertise-address"
	identityRenewal   = 10 * time.Second
	identitySeconds   = 30
)

// ownClient writes in the API server's own name.
func (s *Server) ownClient() *control.Client {
	return &control.Client{Registry: s.registry, Manager: "kube-apiserver", User: &user.DefaultInfo{Name: user.APIServerUser}}
}

// identity names the server's Lease. It outlasts a change of address, so a restart replaces the old one.
func (s *Server) identity() string {
	host, _ := os.Hostname() // without it, the folder still tells servers apart
	sum := sha256.Sum256([]byte(host + "\x00" + s.config.DataDir + s.id))
	return fmt.Sprintf("apiserver-%x", sum[:13])
}

// holdIdentity renews the server's Lease until ctx ends, and then gives it up.
func (s *Server) holdIdentity(ctx context.Context) error {
	name, client := s.identity(), s.ownClient()
	renewals := time.NewTicker(identityRenewal)
	defer renewals.Stop()
	for ctx.Err() == nil {
		v := control.NewView(s.store.Snapshot(), s.registry.Catalog(), time.Now(), nil)
		renew := ensure(v, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: name}}, func(lease *coordinationv1.Lease) {
			metav1.SetMetaDataLabel(&lease.ObjectMeta, identityLabel, identityValue)
			metav1.SetMetaDataAnnotation(&lease.ObjectMeta, addressAnnotation, s.advertised().String())
			lease.Spec = coordinationv1.LeaseSpec{HolderIdentity: &name, LeaseDurationSeconds: new(int32(identitySeconds)), RenewTime: new(metav1.NewMicroTime(v.Now()))}
		})
		if err := client.Do(ctx, renew); err != nil && ctx.Err() == nil {
			s.config.Log.Warn("the server's lease was not renewed", "error", err)
		}
		select {
		case <-ctx.Done():
		case <-renewals.C:
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if lease := store.Get[*coordinationv1.Lease](s.store.Snapshot(), metav1.NamespaceSystem, name); lease != nil {
		_ = client.Do(ctx, control.Delete(lease)) // or else it expires
	}
	return nil
}

// servers returns the addresses of this server and of the others that live, and the deletions of the
// dead ones' Leases. An EndpointSlice has one IP family and one port, so only servers like this one count.
func (s *Server) servers(v *control.View) (addresses []string, burials []control.Action) {
	own, name := s.advertised(), s.identity()
	live := []netip.AddrPort{own}
	for _, lease := range store.Find[*coordinationv1.Lease](v, metav1.NamespaceSystem, store.Label(identityLabel, identityValue)) {
		life := time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second
		peer, err := netip.ParseAddrPort(lease.Annotations[addressAnnotation])
		switch {
		case lease.Name == name:
		case lease.Spec.RenewTime == nil || v.Reached(lease.Spec.RenewTime.Add(life)):
			burials = append(burials, control.DeleteWith(lease, *metav1.NewRVDeletionPrecondition(lease.ResourceVersion)))
		case err == nil && peer.Port() == own.Port() && peer.Addr().Is4() == own.Addr().Is4():
			live = append(live, peer)
		}
	}
	slices.SortFunc(live, netip.AddrPort.Compare)
	for _, server := range slices.Compact(live) {
		if server.Addr().IsGlobalUnicast() { // no pod could reach a server on loopback
			addresses = append(addresses, server.Addr().String())
		}
	}
	return addresses, burials
}
