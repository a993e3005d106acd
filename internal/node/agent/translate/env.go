package translate

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"
)

// Env is a container's environment, in the order of first definition.
type Env struct {
	names  []string
	values map[string]string
}

// Sources reads what a pod's variables refer to. An object or file that is missing yields a NotFound error.
type Sources interface {
	ConfigMap(ctx context.Context, name string) (*corev1.ConfigMap, error)
	Secret(ctx context.Context, name string) (*corev1.Secret, error)
	VolumeFile(volume, path string) ([]byte, error)
}

// Env returns the container's variables. Its own override those of envFrom, which override the Services'.
func (p Pod) Env(ctx context.Context, c *corev1.Container, services []*corev1.Service, src Sources) (Env, error) {
	env := Env{values: map[string]string{}}
	for _, service := range services {
		env.link(service)
	}
	for _, from := range c.EnvFrom {
		data, err := readAll(ctx, from, src)
		if err != nil {
			return Env{}, err
		}
		for _, key := range slices.Sorted(maps.Keys(data)) {
			env.set(from.Prefix+key, data[key])
		}
	}
	for _, v := range c.Env {
		if v.ValueFrom == nil {
			env.set(v.Name, env.expand(v.Value))
			continue
		}
		value, found, err := p.readOne(ctx, c, v.ValueFrom, src)
		if err != nil {
			return Env{}, err
		}
		if found {
			env.set(v.Name, value)
		}
	}
	return env, nil
}

func (e *Env) set(name, value string) {
	if _, seen := e.values[name]; !seen {
		e.names = append(e.names, name)
	}
	e.values[name] = value
}

func readAll(ctx context.Context, from corev1.EnvFromSource, src Sources) (map[string]string, error) {
	if ref := from.ConfigMapRef; ref != nil {
		configMap, err := src.ConfigMap(ctx, ref.Name)
		if err != nil {
			return nil, unlessOptional(err, ref.Optional)
		}
		return configMap.Data, nil
	}
	data := map[string]string{}
	if ref := from.SecretRef; ref != nil {
		secret, err := src.Secret(ctx, ref.Name)
		if err != nil {
			return nil, unlessOptional(err, ref.Optional)
		}
		for key, value := range secret.Data {
			data[key] = string(value)
		}
	}
	return data, nil
}

func (p Pod) readOne(ctx context.Context, c *corev1.Container, from *corev1.EnvVarSource, src Sources) (value string, found bool, err error) {
	var (
		data       map[string]string
		key, where string
		optional   *bool
	)
	switch {
	case from.FieldRef != nil:
		value, err = p.Field(from.FieldRef.FieldPath)
		return value, true, err
	case from.ResourceFieldRef != nil:
		value, err = p.Resource(from.ResourceFieldRef, c.Name)
		return value, true, err
	case from.ConfigMapKeyRef != nil:
		ref := from.ConfigMapKeyRef
		key, where, optional = ref.Key, "ConfigMap "+p.Namespace+"/"+ref.Name, ref.Optional
		data, err = readAll(ctx, corev1.EnvFromSource{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: ref.LocalObjectReference}}, src)
	case from.SecretKeyRef != nil:
		ref := from.SecretKeyRef
		key, where, optional = ref.Key, "Secret "+p.Namespace+"/"+ref.Name, ref.Optional
		data, err = readAll(ctx, corev1.EnvFromSource{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: ref.LocalObjectReference}}, src)
	case from.FileKeyRef != nil:
		ref := from.FileKeyRef
		key, where, optional = ref.Key, fmt.Sprintf("file %q of volume %q", ref.Path, ref.VolumeName), ref.Optional
		data, err = readEnvFile(ref, src)
	}
	if err != nil {
		return "", false, unlessOptional(err, optional)
	}
	value, found = data[key]
	if !found && !ptr.Deref(optional, false) {
		return "", false, fmt.Errorf("couldn't find key %s in %s", key, where)
	}
	return value, found, nil
}

func unlessOptional(err error, optional *bool) error {
	if apierrors.IsNotFound(err) && ptr.Deref(optional, false) {
		return nil
	}
	return err
}

// readEnvFile parses entries of the form NAME='value'. A value may span lines, and nothing in it is special.
func readEnvFile(ref *corev1.FileKeySelector, src Sources) (map[string]string, error) {
	content, err := src.VolumeFile(ref.VolumeName, ref.Path)
	if err != nil {
		return nil, err
	}
	data := map[string]string{}
	for rest := strings.TrimSpace(string(content)); rest != ""; rest = strings.TrimSpace(rest) {
		if rest[0] == '#' {
			_, rest, _ = strings.Cut(rest, "\n")
			continue
		}
		name, quoted, opened := strings.Cut(rest, "='")
		value, after, closed := strings.Cut(quoted, "'")
		if !opened || !closed || name == "" || strings.ContainsAny(name, "=\n") {
			return nil, fmt.Errorf("file %q of volume %q: entry %d is not of the form NAME='value'", ref.Path, ref.VolumeName, len(data)+1)
		}
		data[name], rest = value, after
	}
	return data, nil
}

func (e Env) expand(text string) string {
	return expand(text, func(name string) (string, bool) {
		value, ok := e.values[name]
		return value, ok
	})
}

func (e Env) expandAll(words []string) []string {
	var out []string
	for _, word := range words {
		out = append(out, e.expand(word))
	}
	return out
}

// ExpandLiterals expands a command with those of the variables whose values the spec spells out.
func ExpandLiterals(command []string, vars []corev1.EnvVar) []string {
	env := Env{values: map[string]string{}}
	for _, v := range vars {
		if v.ValueFrom == nil {
			env.set(v.Name, v.Value)
		}
	}
	return env.expandAll(command)
}

// expand replaces $(NAME) by its value and $$ by $. An unknown name stays as written, since it may be meant for a shell.
func expand(text string, lookup func(string) (string, bool)) string {
	var out strings.Builder
	for {
		before, after, found := strings.Cut(text, "$")
		out.WriteString(before)
		if !found {
			return out.String()
		}
		name, rest, closed := strings.Cut(after, ")")
		if !closed || !strings.HasPrefix(name, "(") {
			out.WriteByte('$')
			text = strings.TrimPrefix(after, "$")
			continue
		}
		value, known := lookup(name[1:])
		if !known {
			value = "$" + name + ")"
		}
		out.WriteString(value)
		text = rest
	}
}
