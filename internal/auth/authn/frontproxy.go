package authn

import (
	"encoding/json"
	"net/http"
	"slices"

	"github.com/spf13/pflag"
	"k8s.io/apiserver/pkg/authentication/request/headerrequest"
)

// FrontProxyClient is the name in the certificate with which this server calls aggregated servers.
const FrontProxyClient = "front-proxy-client"

// FrontProxy describes the proxies that are believed about who their clients are. Each list adds to
// what this server itself uses as the proxy of aggregated servers.
type FrontProxy struct {
	CAFile                                        string
	Names                                         []string
	UserHeaders, UIDHeaders, GroupHeaders, Extras []string
}

func (p *FrontProxy) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&p.CAFile, "requestheader-client-ca-file", p.CAFile, "PEM file of the authorities, besides the cluster's own, that certify authenticating proxies")
	flags.StringSliceVar(&p.Names, "requestheader-allowed-names", p.Names, "common names of authenticating proxies, besides "+FrontProxyClient)
	flags.StringSliceVar(&p.UserHeaders, "requestheader-username-headers", p.UserHeaders, "headers in which proxies name the user, besides X-Remote-User")
	flags.StringSliceVar(&p.UIDHeaders, "requestheader-uid-headers", p.UIDHeaders, "headers for the user's UID, besides X-Remote-Uid")
	flags.StringSliceVar(&p.GroupHeaders, "requestheader-group-headers", p.GroupHeaders, "headers for the user's groups, besides X-Remote-Group")
	flags.StringSliceVar(&p.Extras, "requestheader-extra-headers-prefix", p.Extras, "prefixes of the headers for extra attributes, besides X-Remote-Extra-")
}

func (p FrontProxy) withOwn() FrontProxy {
	with := func(own string, given []string) []string {
		return append([]string{own}, slices.DeleteFunc(slices.Clone(given), func(s string) bool { return s == own })...)
	}
	return FrontProxy{
		CAFile: p.CAFile, Names: with(FrontProxyClient, p.Names),
		UserHeaders: with("X-Remote-User", p.UserHeaders), UIDHeaders: with("X-Remote-Uid", p.UIDHeaders),
		GroupHeaders: with("X-Remote-Group", p.GroupHeaders), Extras: with("X-Remote-Extra-", p.Extras),
	}
}

// strip keeps a client from passing these headers through to an aggregated server, which would believe them.
func (p *FrontProxy) strip(header http.Header) {
	type list = headerrequest.StaticStringSlice
	headerrequest.ClearAuthenticationHeaders(header, (*list)(&p.UserHeaders), (*list)(&p.UIDHeaders), (*list)(&p.GroupHeaders), (*list)(&p.Extras))
}

// ForExtensions returns what aggregated servers need to authenticate as this one does: the data of the
// ConfigMap extension-apiserver-authentication.
func (a *Authenticator) ForExtensions() map[string]string {
	c := a.certificates
	list := func(values []string) string {
		data, _ := json.Marshal(values) // strings always encode
		return string(data)
	}
	return map[string]string{
		"client-ca-file":                     string(c.users.pem),
		"requestheader-client-ca-file":       string(c.proxies.pem),
		"requestheader-allowed-names":        list(c.proxy.Names),
		"requestheader-username-headers":     list(c.proxy.UserHeaders),
		"requestheader-uid-headers":          list(c.proxy.UIDHeaders),
		"requestheader-group-headers":        list(c.proxy.GroupHeaders),
		"requestheader-extra-headers-prefix": list(c.proxy.Extras),
	}
}
