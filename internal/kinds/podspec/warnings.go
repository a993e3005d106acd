package podspec

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/registry/check"
)

// Warn tells a client about what is allowed in a pod or a template, but is unlikely to do what it
// wants. c stands for the pod or the template.
func Warn(c check.Check, m *metav1.ObjectMeta, spec *corev1.PodSpec) {
	for key, value := range m.Annotations {
		if advice := adviceOnAnnotation(key, value, spec); advice != "" {
			c.Field("metadata.annotations").Key(key).Warn("", "%s", advice)
		}
	}
	for container := range AllContainers(spec) {
		if len(m.Annotations) > 0 && (container.SecurityContext == nil || container.SecurityContext.SeccompProfile == nil) {
			if _, set := m.Annotations[seccompPrefix+container.Name]; set {
				c.Field("metadata.annotations").Key(seccompPrefix+container.Name).Warn("", useSeccompField)
			}
		}
	}
	warnOfSpec(c.Field("spec"), spec)
}

func warnOfSpec(c check.Check, spec *corev1.PodSpec) {
	for key := range spec.NodeSelector {
		WarnOfNodeLabel(c.Field("nodeSelector").Key(key), "", key)
	}
	check.Each(c, "topologySpreadConstraints", spec.TopologySpreadConstraints, func(c check.Check, s *corev1.TopologySpreadConstraint) {
		WarnOfNodeLabel(c, "topologyKey", s.TopologyKey)
	})
	if ptr.Deref(spec.TerminationGracePeriodSeconds, 0) < 0 {
		c.Warn("terminationGracePeriodSeconds", "is negative, and will be taken as 1")
	}
	warnOfRepeats(c, "hostAliases", spec.HostAliases, "ip", func(alias *corev1.HostAlias) string { return alias.IP })
	warnOfRepeats(c, "imagePullSecrets", spec.ImagePullSecrets, "name", func(ref *corev1.LocalObjectReference) string { return ref.Name })
	warnOfFractionalBytes(c, "overhead", spec.Overhead)
	check.Each(c, "volumes", spec.Volumes, warnOfOverlaps)
	ports := portUses{}
	eachContainer(c, spec, func(c check.Check, container *corev1.Container) {
		warnOfFractionalBytes(c, "resources.limits", container.Resources.Limits)
		warnOfFractionalBytes(c, "resources.requests", container.Resources.Requests)
		warnOfHiddenEnv(c, container.Env)
		check.Each(c, "ports", container.Ports, ports.warn)
	})
}

const useSeccompField = `has no effect; use the "seccompProfile" field instead`

func adviceOnAnnotation(key, value string, spec *corev1.PodSpec) string {
	switch {
	case key == "scheduler.alpha.kubernetes.io/critical-pod":
		return `has no effect; use the "priorityClassName" field instead`
	case key == "security.alpha.kubernetes.io/sysctls" || key == "security.alpha.kubernetes.io/unsafe-sysctls":
		return `has no effect; use the "sysctls" field instead`
	case key == corev1.SeccompPodAnnotationKey && (spec.SecurityContext == nil || spec.SecurityContext.SeccompProfile == nil):
		return useSeccompField
	case strings.HasPrefix(key, appArmorPrefix):
		if annotated, _ := parseProfile(value); !isPodsAppArmor(spec, annotated) {
			return `deprecated since v1.30; use the "appArmorProfile" field instead`
		}
	}
	return ""
}

// SuccessorOfLabel returns the node label that replaced a retired one, or "".
func SuccessorOfLabel(key string) string {
	switch key {
	case "beta.kubernetes.io/arch":
		return corev1.LabelArchStable
	case "beta.kubernetes.io/os":
		return corev1.LabelOSStable
	case corev1.LabelFailureDomainBetaRegion:
		return corev1.LabelTopologyRegion
	case corev1.LabelFailureDomainBetaZone:
		return corev1.LabelTopologyZone
	case corev1.LabelInstanceType:
		return corev1.LabelInstanceTypeStable
	case "node-role.kubernetes.io/master":
		return "node-role.kubernetes.io/control-plane"
	}
	return ""
}

// WarnOfNodeLabel points a client that selects nodes by a retired label to the one that replaced it.
func WarnOfNodeLabel(c check.Check, name, key string) {
	if successor := SuccessorOfLabel(key); successor != "" {
		c.Warn(name, "%s is deprecated; use %q instead", key, successor)
	}
}

func warnOfRepeats[E any](c check.Check, name string, list []E, keyName string, key func(*E) string) {
	seen := map[string]bool{}
	check.Each(c, name, list, func(c check.Check, element *E) {
		value := key(element)
		if value == "" {
			c.Warn(keyName, "is empty")
		} else if seen[value] {
			c.Warn(keyName, "duplicate %s %q", keyName, value)
		}
		seen[value] = true
	})
}

// warnOfFractionalBytes catches "100m" written for "100M".
func warnOfFractionalBytes(c check.Check, name string, list corev1.ResourceList) {
	for _, measure := range [...]corev1.ResourceName{corev1.ResourceMemory, corev1.ResourceEphemeralStorage, corev1.ResourceStorage} {
		if quantity, set := list[measure]; set && quantity.MilliValue()%1000 != 0 {
			c.Field(name).Key(string(measure)).Warn("", "%q is not a whole number of bytes", quantity.String())
		}
	}
}

func warnOfHiddenEnv(c check.Check, variables []corev1.EnvVar) {
	seen := map[string]bool{}
	for i, env := range variables {
		if seen[env.Name] && !strings.Contains(env.Value, "$("+env.Name+")") {
			c.Field("env").Index(i).Warn("", "hides previous definition of %q, which may be dropped when using apply", env.Name)
		}
		seen[env.Name] = true
	}
}

// portUses remembers where a pod, whose containers share one network, first used each port and port name.
type portUses map[corev1.ContainerPort]check.Check

func (uses portUses) warn(c check.Check, port *corev1.ContainerPort) {
	if port.HostIP != "" && port.HostPort == 0 {
		c.Warn("", "hostIP has no effect without hostPort")
	}
	use := func(key corev1.ContainerPort, what string) {
		if first, used := uses[key]; used {
			c.Warn("", "has the same %s as %s", what, first.Path(""))
		} else {
			uses[key] = c
		}
	}
	use(corev1.ContainerPort{ContainerPort: port.ContainerPort, Protocol: port.Protocol}, "port")
	if port.Name != "" {
		use(corev1.ContainerPort{Name: port.Name}, "name")
	}
}

// warnOfOverlaps finds the files of a volume that would overwrite another, or need it to be a folder.
func warnOfOverlaps(c check.Check, volume *corev1.Volume) {
	var sources []corev1.VolumeProjection
	switch {
	case volume.Projected != nil:
		sources = volume.Projected.Sources
	case volume.Secret != nil && len(volume.Secret.Items) > 1:
		sources = append(sources, corev1.VolumeProjection{Secret: &corev1.SecretProjection{Items: volume.Secret.Items}})
	case volume.ConfigMap != nil && len(volume.ConfigMap.Items) > 1:
		sources = append(sources, corev1.VolumeProjection{ConfigMap: &corev1.ConfigMapProjection{Items: volume.ConfigMap.Items}})
	case volume.DownwardAPI != nil && len(volume.DownwardAPI.Items) > 1:
		sources = append(sources, corev1.VolumeProjection{DownwardAPI: &corev1.DownwardAPIProjection{Items: volume.DownwardAPI.Items}})
	}
	files := make([]string, 0, 8)
	for i := range sources {
		if sources[i] == (corev1.VolumeProjection{}) {
			c.Field("projected.sources").Index(i).Warn("", "is empty")
		}
		for file := range projectedFiles(&sources[i]) {
			files = append(files, strings.TrimRight(file, "/")+"/")
		}
	}
	slices.Sort(files) // what is inside a folder comes right after it
	for i := 1; i < len(files); i++ {
		if strings.HasPrefix(files[i], files[i-1]) {
			c.Warn("", "overlapping paths: %q with %q", path.Clean(files[i]), path.Clean(files[i-1]))
		}
	}
}
