package images

import (
	"cmp"
	"encoding/json"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// login is one entry of a Docker configuration file.
type login struct {
	host   string // with its port, if any; each label may be a pattern, as in *.example.com
	prefix string // of the repositories that it is for
	auth   authn.AuthConfig
}

func parseLogins(secret *corev1.Secret) ([]login, error) {
	var config struct {
		Auths map[string]authn.AuthConfig `json:"auths"`
	}
	var err error
	switch secret.Type {
	case corev1.SecretTypeDockerConfigJson:
		err = json.Unmarshal(secret.Data[corev1.DockerConfigJsonKey], &config)
	case corev1.SecretTypeDockercfg:
		err = json.Unmarshal(secret.Data[corev1.DockerConfigKey], &config.Auths)
	default:
		return nil, errors.New("its type is not " + string(corev1.SecretTypeDockerConfigJson))
	}
	if err != nil { // which may quote the Secret
		return nil, errors.New("it doesn't hold a Docker configuration")
	}
	var logins []login
	for address, auth := range config.Auths {
		address = strings.TrimPrefix(strings.TrimPrefix(address, "https://"), "http://")
		host, prefix, _ := strings.Cut(address+"/", "/")
		if host == "docker.io" || host == "registry-1.docker.io" {
			host = name.DefaultRegistry
		}
		// `docker login` records the path of the registry's API.
		prefix = strings.Trim(strings.TrimPrefix(strings.TrimPrefix(prefix, "v1/"), "v2/"), "/")
		logins = append(logins, login{host, prefix, auth})
	}
	return logins, nil
}

// loginsFor returns the logins that may be sent to the repository's registry, the most specific first.
func loginsFor(repository name.Repository, logins []login) []*cri.AuthConfig {
	slices.SortStableFunc(logins, func(a, b login) int {
		return cmp.Or(cmp.Compare(len(b.prefix), len(a.prefix)), cmp.Compare(strings.Count(a.host, "*"), strings.Count(b.host, "*")))
	})
	// With dots and colons as slashes, a star stays within one label.
	labels := strings.NewReplacer(".", "/", ":", "/:").Replace
	var matching []*cri.AuthConfig
	for _, l := range logins {
		sameHost, _ := path.Match(labels(l.host), labels(repository.RegistryStr()))
		sameHost = sameHost || l.host == repository.RegistryStr() // an IPv6 address looks like a pattern
		if sameHost && (l.prefix == "" || strings.HasPrefix(repository.RepositoryStr()+"/", l.prefix+"/")) {
			matching = append(matching, &cri.AuthConfig{
				Username: l.auth.Username, Password: l.auth.Password, IdentityToken: l.auth.IdentityToken, RegistryToken: l.auth.RegistryToken,
			})
		}
	}
	return matching
}
