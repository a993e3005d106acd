package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"syscall"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"

	"proa.dev/proa/internal/apiserver/connect"
	"proa.dev/proa/internal/auth"
)

// listen takes the port early. A client that connects during start-up waits, and is answered once all is ready.
func (s *Server) listen(context.Context) (err error) {
	s.listener, err = net.Listen("tcp", s.config.Listen)
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("start the API server: %w; stop the process that holds %s, or pick another address with --listen", err, s.config.Listen)
	} else if err != nil {
		return fmt.Errorf("start the API server: %w; give --listen an address of this machine, such as 127.0.0.1:6443", err)
	}
	s.closers = append(s.closers, func() error { _ = s.listener.Close(); return nil }) // serving closes it too
	if !s.config.AdvertiseAddress.IsValid() {
		s.config.AdvertiseAddress = s.local().Addr()
		if s.bound().Addr().IsUnspecified() {
			if ip, err := utilnet.ChooseHostInterface(); err == nil {
				addr, _ := netip.AddrFromSlice(ip)
				s.config.AdvertiseAddress = addr.Unmap()
			}
		}
	}
	return nil
}

func (s *Server) bound() netip.AddrPort {
	bound := s.listener.Addr().(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(bound.Addr().Unmap(), bound.Port())
}

// local is where clients on this machine connect. Loopback stays right when the machine's address changes.
func (s *Server) local() netip.AddrPort {
	if bound := s.bound(); !bound.Addr().IsUnspecified() {
		return bound
	}
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), s.bound().Port())
}

func (s *Server) advertised() netip.AddrPort {
	return netip.AddrPortFrom(s.config.AdvertiseAddress, s.bound().Port())
}

// URL returns where clients on this machine reach the API.
func (s *Server) URL() string { return "https://" + s.local().String() }

// names returns all that clients may call the server.
func (s *Server) names() (names []string, addrs []netip.Addr) {
	names = []string{"localhost", "kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"}
	addrs = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback(), s.local().Addr(), s.config.AdvertiseAddress, nth(s.config.ServiceRanges[0], apiOffset)}
	for _, name := range s.config.ExtraNames {
		if addr, err := netip.ParseAddr(name); err == nil {
			addrs = append(addrs, addr)
		} else {
			names = append(names, name)
		}
	}
	return names, addrs
}

func (s *Server) serve(handler http.Handler) error {
	names, addrs := s.names() // found at each start, so the certificate has the machine's present addresses
	certificate := s.pki.CA.RenewingServer("kube-apiserver", names, addrs)
	if _, err := certificate.Get(); err != nil {
		return fmt.Errorf("issue the API server's certificate: %w; check --tls-san", err)
	}
	s.http = &http.Server{
		Handler: s.inStep(s.withFederation(handler)), ConnContext: s.auth.ConnContext,
		// Auth verifies client certificates, so that a bad one gets a Status and not a failed handshake.
		TLSConfig: &tls.Config{GetCertificate: certificate.GetCertificate, ClientAuth: tls.RequestClientCert, GetConfigForClient: batchHTTP2, MinVersion: tls.VersionTLS12},
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: s.config.MaxStreams, MaxReadFrameSize: 256 << 10,
			SendPingTimeout: 3 * time.Minute, // finds the watches of nodes that lost power
		},
		ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 90 * time.Second,
		ErrorLog: slog.NewLogLogger(s.config.Log.Handler(), slog.LevelDebug),
	}
	s.jobs = append(s.jobs, s.accept, s.drain)
	return nil
}

func (s *Server) accept(context.Context) error {
	if err := s.http.ServeTLS(batchingListener{s.listener}, "", ""); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve the API: %w", err)
	}
	return nil
}

// drain lets the requests in flight finish, once the server is told to stop.
func (s *Server) drain(ctx context.Context) error {
	<-ctx.Done()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.config.ShutdownTimeout)
	defer cancel()
	if s.http.Shutdown(ctx) != nil {
		s.config.Log.Warn("some requests had not finished at --shutdown-timeout")
		return s.http.Close()
	}
	return nil
}

func (s *Server) connector() (*connect.Connector, error) {
	trusted := s.pki.CA.Pool()
	if file := s.config.NodeCAFile; file != "" {
		pem, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("--kubelet-certificate-authority: %w", err)
		}
		if !trusted.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("--kubelet-certificate-authority: %s holds no PEM certificate", file)
		}
	}
	identity := s.pki.CA.RenewingClient(auth.NodeClientUser)
	connector := connect.New(s.registry, &tls.Config{RootCAs: trusted, GetClientCertificate: identity.GetClientCertificate, MinVersion: tls.VersionTLS12})
	s.closers = append(s.closers, func() error { connector.Close(); return nil })
	return connector, nil
}
