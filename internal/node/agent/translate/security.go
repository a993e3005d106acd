package translate

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/node/agent/lifecycle"
)

// IDsPerPod is the size of a pod's user namespace.
const IDsPerPod = 1 << 16

func (p Pod) security() *corev1.PodSecurityContext {
	return cmp.Or(p.Spec.SecurityContext, &corev1.PodSecurityContext{})
}

func (p Pod) sandboxSecurity() *cri.LinuxSandboxSecurityContext {
	pod := p.security()
	sandbox := &cri.LinuxSandboxSecurityContext{
		NamespaceOptions:         p.namespaces(),
		SelinuxOptions:           seLinux(pod.SELinuxOptions),
		SupplementalGroups:       p.groups(),
		SupplementalGroupsPolicy: p.groupsPolicy(),
		Seccomp:                  &cri.SecurityProfile{ProfileType: cri.SecurityProfile_RuntimeDefault},
	}
	if pod.RunAsUser != nil {
		sandbox.RunAsUser, sandbox.RunAsGroup = int64Value(pod.RunAsUser), int64Value(pod.RunAsGroup)
	}
	for c := range lifecycle.Containers(p.Pod) {
		if c.SecurityContext != nil && ptr.Deref(c.SecurityContext.Privileged, false) {
			sandbox.Privileged = true
		}
	}
	return sandbox
}

// containerSecurity merges the container's security context over the pod's, and that over the image's user.
func (p Pod) containerSecurity(c *corev1.Container, image *cri.Image) (*cri.LinuxContainerSecurityContext, error) {
	pod, own := p.security(), cmp.Or(c.SecurityContext, &corev1.SecurityContext{})
	out := &cri.LinuxContainerSecurityContext{
		NamespaceOptions:         p.namespaces(),
		Privileged:               ptr.Deref(own.Privileged, false),
		ReadonlyRootfs:           ptr.Deref(own.ReadOnlyRootFilesystem, false),
		NoNewPrivs:               !ptr.Deref(own.AllowPrivilegeEscalation, true),
		RunAsUser:                int64Value(cmp.Or(own.RunAsUser, pod.RunAsUser)),
		RunAsGroup:               int64Value(cmp.Or(own.RunAsGroup, pod.RunAsGroup)),
		SupplementalGroups:       p.groups(),
		SupplementalGroupsPolicy: p.groupsPolicy(),
		SelinuxOptions:           seLinux(cmp.Or(own.SELinuxOptions, pod.SELinuxOptions)),
		Seccomp:                  p.seccomp(cmp.Or(own.SeccompProfile, pod.SeccompProfile)),
		Apparmor:                 appArmor(cmp.Or(own.AppArmorProfile, pod.AppArmorProfile)),
	}
	if ptr.Deref(cmp.Or(own.RunAsNonRoot, pod.RunAsNonRoot), false) {
		if err := checkNonRoot(out.RunAsUser, image); err != nil {
			return nil, fmt.Errorf("%w (pod: %q, container: %s)", err, p.Namespace+"/"+p.Name, c.Name)
		}
	}
	if out.RunAsUser == nil && out.RunAsGroup != nil { // CRI takes no group without a user
		if out.RunAsUsername = image.GetUsername(); out.RunAsUsername == "" {
			out.RunAsUser = &cri.Int64Value{Value: image.GetUid().GetValue()}
		}
	}
	if caps := own.Capabilities; caps != nil {
		out.Capabilities = &cri.Capability{AddCapabilities: names(caps.Add), DropCapabilities: names(caps.Drop)}
	}
	if ptr.Deref(own.ProcMount, corev1.DefaultProcMount) != corev1.UnmaskedProcMount {
		out.MaskedPaths = []string{
			"/proc/acpi", "/proc/asound", "/proc/interrupts", "/proc/kcore", "/proc/keys", "/proc/latency_stats",
			"/proc/sched_debug", "/proc/scsi", "/proc/timer_list", "/proc/timer_stats",
			"/sys/devices/virtual/powercap", "/sys/firmware",
		}
		out.ReadonlyPaths = []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"}
	}
	return out, nil
}

func checkNonRoot(user *cri.Int64Value, image *cri.Image) error {
	switch {
	case user != nil && user.Value == 0:
		return errors.New("container's runAsUser breaks non-root policy")
	case user != nil:
		return nil
	case image.GetUsername() != "":
		return fmt.Errorf("container has runAsNonRoot and image has non-numeric user (%s), cannot verify user is non-root", image.Username)
	case uint32(image.GetUid().GetValue()) == 0: // the kernel sees 32 bits
		return errors.New("container has runAsNonRoot and image will run as root")
	}
	return nil
}

func (p Pod) namespaces() *cri.NamespaceOption {
	options := &cri.NamespaceOption{Pid: cri.NamespaceMode_CONTAINER}
	if p.Spec.HostNetwork {
		options.Network = cri.NamespaceMode_NODE
	}
	if p.Spec.HostIPC {
		options.Ipc = cri.NamespaceMode_NODE
	}
	if p.Spec.HostPID {
		options.Pid = cri.NamespaceMode_NODE
	} else if ptr.Deref(p.Spec.ShareProcessNamespace, false) {
		options.Pid = cri.NamespaceMode_POD
	}
	if ids := p.idMappings(); ids != nil {
		options.UsernsOptions = &cri.UserNamespace{Mode: cri.NamespaceMode_POD, Uids: ids, Gids: ids}
	}
	return options
}

func (p Pod) idMappings() []*cri.IDMapping {
	if ptr.Deref(p.Spec.HostUsers, true) {
		return nil
	}
	return []*cri.IDMapping{{HostId: p.FirstHostID, Length: IDsPerPod}}
}

func (p Pod) groups() []int64 {
	pod := p.security()
	if pod.FSGroup == nil {
		return pod.SupplementalGroups
	}
	return slices.Concat([]int64{*pod.FSGroup}, pod.SupplementalGroups)
}

func (p Pod) groupsPolicy() cri.SupplementalGroupsPolicy {
	if ptr.Deref(p.security().SupplementalGroupsPolicy, "") == corev1.SupplementalGroupsPolicyStrict {
		return cri.SupplementalGroupsPolicy_Strict
	}
	return cri.SupplementalGroupsPolicy_Merge
}

func (p Pod) seccomp(profile *corev1.SeccompProfile) *cri.SecurityProfile {
	switch {
	case profile == nil, profile.Type == corev1.SeccompProfileTypeUnconfined:
		return &cri.SecurityProfile{ProfileType: cri.SecurityProfile_Unconfined}
	case profile.Type == corev1.SeccompProfileTypeLocalhost:
		inside := filepath.Join("/", ptr.Deref(profile.LocalhostProfile, ""))
		return &cri.SecurityProfile{ProfileType: cri.SecurityProfile_Localhost, LocalhostRef: filepath.Join(p.Node.SeccompDir, inside)}
	}
	return &cri.SecurityProfile{ProfileType: cri.SecurityProfile_RuntimeDefault}
}

func appArmor(profile *corev1.AppArmorProfile) *cri.SecurityProfile {
	if profile == nil {
		return nil
	}
	return &cri.SecurityProfile{
		ProfileType:  cri.SecurityProfile_ProfileType(cri.SecurityProfile_ProfileType_value[string(profile.Type)]),
		LocalhostRef: ptr.Deref(profile.LocalhostProfile, ""),
	}
}

func seLinux(o *corev1.SELinuxOptions) *cri.SELinuxOption {
	if o == nil {
		return nil
	}
	return &cri.SELinuxOption{User: o.User, Role: o.Role, Type: o.Type, Level: o.Level}
}

func int64Value(n *int64) *cri.Int64Value {
	if n == nil {
		return nil
	}
	return &cri.Int64Value{Value: *n}
}

func names(caps []corev1.Capability) []string {
	var out []string
	for _, c := range caps {
		out = append(out, string(c))
	}
	return out
}
