package dns

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"
)

// defaultPort is not 53, which needs root and is often taken.
const defaultPort = 1053

// Config describes the hub's DNS server. Start from Defaults.
type Config struct {
	// Zone is the domain that it answers for. With none, there is no server.
	Zone string
	// Name is the federation's, in Services' names.
	Name string
	// Listen is where it takes queries, over UDP and TCP.
	Listen netip.AddrPort
	// Advertise is where members reach it. With none, they ask their usual resolvers, to which the zone must be delegated.
	Advertise netip.AddrPort
}

// Defaults returns the configuration that no flag has changed.
func Defaults() Config { return Config{Name: "federation"} }

// AddFlags binds c to flags, whose defaults are what c holds now.
func (c *Config) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&c.Zone, "federation-dns-zone", c.Zone, "`domain` under which the hub answers for the federation's Services (default: no DNS)")
	flags.StringVar(&c.Name, "federation-name", c.Name, "the federation's `name` in DNS, as in <service>.<namespace>.<name>")
	flags.TextVar(&c.Listen, "federation-dns-listen", c.Listen, "`IP:port` of the hub's DNS server (default: the address of --listen, and port 1053)")
	flags.TextVar(&c.Advertise, "federation-dns-advertise-address", c.Advertise, "`IP:port` at which members reach the hub's DNS server (default: where it listens)")
}

// Validate names the flag that is wrong, if any.
func (c Config) Validate() error {
	switch {
	case c.Zone == "" && c != Defaults():
		return errors.New("--federation-name and the --federation-dns flags need --federation-dns-zone, such as example.com")
	case c.Zone != "" && len(validation.IsDNS1123Subdomain(c.domain())) > 0:
		return fmt.Errorf("--federation-dns-zone is %q; give a domain such as example.com", c.Zone)
	case len(validation.IsDNS1123Label(c.Name))+len(validation.IsDNS1123Label(signpostPrefix+c.Name)) > 0:
		return fmt.Errorf("--federation-name is %q; it must be one lower-case DNS label of at most 52 characters", c.Name)
	case c.Listen.IsValid() && c.Listen.Port() == 0, c.Advertise.IsValid() && c.Advertise.Port() == 0:
		return errors.New("--federation-dns-listen and --federation-dns-advertise-address need a port above 0, such as 53")
	}
	return nil
}

// Beside fills in the addresses that c lacks from those of the API server.
func (c Config) Beside(bound, advertised netip.Addr) Config {
	if !c.Listen.IsValid() {
		c.Listen = netip.AddrPortFrom(bound, defaultPort)
	}
	if !c.Listen.Addr().IsUnspecified() {
		advertised = c.Listen.Addr()
	}
	if !c.Advertise.IsValid() && advertised.IsGlobalUnicast() { // a member's loopback is not the hub's
		c.Advertise = netip.AddrPortFrom(advertised, c.Listen.Port())
	}
	return c
}

// Stanza returns what a Corefile needs to reach the zone, or "" if members can't be told where it is.
func (c Config) Stanza() string {
	if c.Zone == "" || !c.Advertise.IsValid() {
		return ""
	}
	return fmt.Sprintf("%s:53 {\n    cache %d\n    forward . %s\n}\n", c.domain(), ttl, c.Advertise)
}

func (c Config) domain() string { return strings.ToLower(strings.TrimSuffix(c.Zone, ".")) }
