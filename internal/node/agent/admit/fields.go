// Package admit decides whether a node can run a pod. The scheduler has usually checked, but a pod may name its node
// itself, and only the node knows what it supports.
package admit

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/node/util/sysctl"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/node/agent/lifecycle"
)

// Refusal is why a pod can't run, or can't have its new size.
type Refusal struct{ Reason, Message string }

// Support lists what the machine and its runtime can do.
type Support struct {
	AppArmor          bool
	UserNamespaces    bool
	RecursiveReadOnly bool
	StrictGroups      bool
	MountOptions      bool
	UnsafeSysctls     []string // names, which may end in *
}

// Check refuses a pod that asks for something that the node can't do.
func (s Support) Check(pod *corev1.Pod) *Refusal {
	if pod.Spec.OS != nil && pod.Spec.OS.Name != corev1.Linux {
		return &Refusal{"PodOSNotSupported", "spec.os.name: this node runs Linux"}
	}
	security := cmp.Or(pod.Spec.SecurityContext, &corev1.PodSecurityContext{})
	for _, setting := range security.Sysctls {
		if why := s.forbidsSysctl(pod, sysctl.NormalizeName(setting.Name)); why != "" {
			return &Refusal{"SysctlForbidden", fmt.Sprintf("spec.securityContext.sysctls: forbidden sysctl: %q %s", setting.Name, why)}
		}
	}
	field := s.podField(pod, security)
	for c := range lifecycle.Containers(pod) {
		if own := s.ContainerField(c); own != "" {
			field = cmp.Or(field, fmt.Sprintf("%s of container %q", own, c.Name))
		}
	}
	if field != "" {
		return &Refusal{"UnsupportedField", "this node doesn't support " + field}
	}
	return nil
}

func (s Support) podField(pod *corev1.Pod, security *corev1.PodSecurityContext) string {
	switch {
	case !ptr.Deref(pod.Spec.HostUsers, true) && !s.UserNamespaces:
		return "spec.hostUsers: false"
	case ptr.Deref(security.SupplementalGroupsPolicy, "") == corev1.SupplementalGroupsPolicyStrict && !s.StrictGroups:
		return "spec.securityContext.supplementalGroupsPolicy: Strict"
	case confines(security.AppArmorProfile) && !s.AppArmor:
		return "spec.securityContext.appArmorProfile"
	}
	for i, v := range pod.Spec.Volumes {
		if field := volumeField(v.VolumeSource); field != "" {
			return fmt.Sprintf("spec.volumes[%d].%s", i, field)
		}
	}
	return ""
}

func volumeField(v corev1.VolumeSource) string {
	if v.EmptyDir != nil && v.EmptyDir.Medium != corev1.StorageMediumDefault && v.EmptyDir.Medium != corev1.StorageMediumMemory &&
		!strings.HasPrefix(string(v.EmptyDir.Medium), string(corev1.StorageMediumHugePages)) {
		return "emptyDir.medium: " + string(v.EmptyDir.Medium)
	}
	v.EmptyDir, v.HostPath, v.NFS, v.PersistentVolumeClaim, v.Ephemeral, v.Image = nil, nil, nil, nil, nil, nil
	v.ConfigMap, v.Secret, v.DownwardAPI, v.Projected, v.CSI = nil, nil, nil, nil, nil
	if v == (corev1.VolumeSource{}) {
		return ""
	}
	// Its JSON form names the one source that is left. Neither step can fail on an API type.
	var left map[string]json.RawMessage
	text, _ := json.Marshal(v)
	_ = json.Unmarshal(text, &left)
	return strings.Join(slices.Sorted(maps.Keys(left)), ",")
}

// ContainerField returns the first field of c that the node doesn't support, or "".
func (s Support) ContainerField(c *corev1.Container) string {
	switch {
	case c.Lifecycle != nil && c.Lifecycle.StopSignal != nil:
		return "lifecycle.stopSignal"
	case c.SecurityContext != nil && confines(c.SecurityContext.AppArmorProfile) && !s.AppArmor:
		return "securityContext.appArmorProfile"
	}
	for i, m := range c.VolumeMounts {
		if ptr.Deref(m.RecursiveReadOnly, "") == corev1.RecursiveReadOnlyEnabled && !s.RecursiveReadOnly {
			return fmt.Sprintf("volumeMounts[%d].recursiveReadOnly", i)
		}
		if len(m.BindMountOptions) > 0 && !s.MountOptions {
			return fmt.Sprintf("volumeMounts[%d].bindMountOptions", i)
		}
	}
	return ""
}

func confines(profile *corev1.AppArmorProfile) bool {
	return profile != nil && profile.Type != corev1.AppArmorProfileTypeUnconfined
}

// forbidsSysctl returns why the pod may not set the sysctl, or "".
func (s Support) forbidsSysctl(pod *corev1.Pod, name string) string {
	switch namespace, _, _ := sysctl.GetNamespace(name); {
	case namespace == sysctl.UnknownNamespace:
		return "would change the whole node"
	case namespace == sysctl.NetNamespace && pod.Spec.HostNetwork:
		return "not allowed with host net enabled"
	case namespace == sysctl.IPCNamespace && pod.Spec.HostIPC:
		return "not allowed with host ipc enabled"
	case safeSysctl(name):
		return ""
	}
	for _, pattern := range s.UnsafeSysctls {
		if prefix, wild := strings.CutSuffix(sysctl.NormalizeName(pattern), "*"); name == prefix || wild && strings.HasPrefix(name, prefix) {
			return ""
		}
	}
	return "not allowlisted; see the node's --allowed-unsafe-sysctls"
}

// safeSysctl reports whether setting it can harm neither the node nor another pod.
func safeSysctl(name string) bool {
	rest, isNet := strings.CutPrefix(name, "net.ipv4.")
	return name == "kernel.shm_rmid_forced" || isNet && slices.Contains([]string{
		"ip_local_port_range", "ip_local_reserved_ports", "ip_unprivileged_port_start", "ping_group_range",
		"tcp_fin_timeout", "tcp_keepalive_intvl", "tcp_keepalive_probes", "tcp_keepalive_time",
		"tcp_notsent_lowat", "tcp_rmem", "tcp_slow_start_after_idle", "tcp_syncookies", "tcp_wmem",
	}, rest)
}
