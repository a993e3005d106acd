package federation

import (
	"slices"
	"strings"

	"proa.dev/proa/internal/store"
)

// mentions is what an object says of pods and of other objects in its namespace.
type mentions struct {
	needs         []string // as in "secrets/tls", sorted
	pods, storage bool
}

// mentionsOf goes by the names that the API gives such fields, so it finds them in a custom kind too.
func mentionsOf(key store.Key, content map[string]any) (m mentions) {
	if key.Namespace == "" || key.Resource == secrets || key.Resource == configMaps {
		return m
	}
	for name, field := range content {
		if name != "metadata" {
			m.search(key.Namespace, name, field)
		}
	}
	m.needs = union(m.needs)
	return m
}

func (m *mentions) search(namespace, name string, field any) {
	switch field := field.(type) {
	case string:
		m.add(namedBy(name), field)
	case []any:
		m.pods = m.pods || name == "containers"
		m.storage = m.storage || name == "volumeClaimTemplates" && len(field) > 0
		for _, item := range field {
			m.search(namespace, name, item)
		}
	case map[string]any:
		if elsewhere, _ := field["namespace"].(string); name == "metadata" || elsewhere != "" && elsewhere != namespace {
			return
		}
		if target, named := field["name"].(string); named {
			m.add(referredBy(name, field["kind"]), target)
		}
		for name, field := range field {
			m.search(namespace, name, field)
		}
	}
}

func (m *mentions) add(resource, name string) {
	if resource != "" && name != "" && !ownMade(resource, name) {
		m.needs = append(m.needs, resource+"/"+name)
		m.storage = m.storage || resource == claims
	}
}

// namedBy returns the resource of which a field holds a name, or "".
func namedBy(field string) string {
	switch field {
	case "secretName":
		return secrets
	case "configMapName":
		return configMaps
	case "serviceAccountName", "serviceAccount":
		return serviceAccounts
	case "claimName":
		return claims
	}
	return ""
}

// referredBy returns the resource of which a field holds a reference, or "".
func referredBy(field string, kind any) string {
	switch field {
	case "secret", "secrets", "secretRef", "secretKeyRef", "imagePullSecrets":
		return secrets
	case "configMap", "configMapRef", "configMapKeyRef":
		return configMaps
	}
	if strings.HasSuffix(field, "SecretRef") || field == "certificateRefs" && (kind == nil || kind == "Secret") {
		return secrets
	}
	return ""
}

func union(lists ...[]string) []string {
	all := slices.Concat(lists...)
	slices.Sort(all)
	return slices.Compact(all)
}

// neighbour returns the key of an object that another names, as in "secrets/tls".
func neighbour(of store.Key, name string) store.Key {
	resource, name, _ := strings.Cut(name, "/")
	return store.Key{Resource: resource, Namespace: of.Namespace, Name: name}
}

// followersOf returns the keys of all that must be in a member for a copy to be: its Namespace and its needs.
func followersOf(key store.Key, needs []string) (followers []store.Key) {
	if namespace := (store.Key{Resource: namespaces, Name: key.Namespace}); key.Namespace != "" && !neverSent(namespace) {
		followers = append(followers, namespace)
	}
	for _, need := range needs {
		followers = append(followers, neighbour(key, need))
	}
	return followers
}
