package podspec

import (
	"cmp"
	"regexp"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/registry/check"
)

func isWindows(spec *corev1.PodSpec) bool { return spec.OS != nil && spec.OS.Name == corev1.Windows }

// eachContainer applies rule to the init, regular and ephemeral containers. c stands for the spec.
func eachContainer(c check.Check, spec *corev1.PodSpec, rule func(check.Check, *corev1.Container)) {
	check.Each(c, "initContainers", spec.InitContainers, rule)
	check.Each(c, "containers", spec.Containers, rule)
	check.Each(c, "ephemeralContainers", spec.EphemeralContainers, func(c check.Check, e *corev1.EphemeralContainer) { rule(c, asContainer(e)) })
}

// validateOS refuses the settings that mean nothing on the system that a pod says it is for.
func (r *rules) validateOS(c check.Check) {
	spec := r.spec
	validateHostProcess(c, spec)
	if spec.OS == nil || !check.OneOf(c, "os", cmp.Or(spec.OS.Name, corev1.Linux), corev1.Linux, corev1.Windows) || !c.Require("os.name", spec.OS.Name != "") {
		return
	}
	if isWindows(spec) {
		forbidLinuxSettings(c, spec)
		return
	}
	const why = "cannot be set for a linux pod"
	c.Forbid("securityContext.windowsOptions", spec.SecurityContext != nil && spec.SecurityContext.WindowsOptions != nil, why)
	eachContainer(c, spec, func(c check.Check, container *corev1.Container) {
		c.Forbid("securityContext.windowsOptions", container.SecurityContext != nil && container.SecurityContext.WindowsOptions != nil, why)
	})
}

func forbidLinuxSettings(c check.Check, spec *corev1.PodSpec) {
	forbid := func(c check.Check, settings ...check.Choice) {
		for _, setting := range settings {
			c.Forbid(setting.Name, setting.Set, "cannot be set for a windows pod")
		}
	}
	forbid(c, check.Has("hostUsers", spec.HostUsers), check.Has("shareProcessNamespace", spec.ShareProcessNamespace), check.Has("resources", spec.Resources),
		check.Choice{Name: "hostPID", Set: spec.HostPID}, check.Choice{Name: "hostIPC", Set: spec.HostIPC})
	if s := spec.SecurityContext; s != nil {
		forbid(c.Field("securityContext"), check.Has("appArmorProfile", s.AppArmorProfile), check.Has("seccompProfile", s.SeccompProfile),
			check.Has("seLinuxOptions", s.SELinuxOptions), check.Has("seLinuxChangePolicy", s.SELinuxChangePolicy),
			check.Has("fsGroup", s.FSGroup), check.Has("fsGroupChangePolicy", s.FSGroupChangePolicy),
			check.Has("runAsUser", s.RunAsUser), check.Has("runAsGroup", s.RunAsGroup), check.Has("supplementalGroupsPolicy", s.SupplementalGroupsPolicy),
			check.Choice{Name: "supplementalGroups", Set: s.SupplementalGroups != nil}, check.Choice{Name: "sysctls", Set: len(s.Sysctls) > 0})
	}
	eachContainer(c, spec, func(c check.Check, container *corev1.Container) {
		if s := container.SecurityContext; s != nil {
			forbid(c.Field("securityContext"), check.Has("appArmorProfile", s.AppArmorProfile), check.Has("seccompProfile", s.SeccompProfile),
				check.Has("seLinuxOptions", s.SELinuxOptions), check.Has("capabilities", s.Capabilities), check.Has("procMount", s.ProcMount),
				check.Has("readOnlyRootFilesystem", s.ReadOnlyRootFilesystem), check.Has("privileged", s.Privileged),
				check.Has("allowPrivilegeEscalation", s.AllowPrivilegeEscalation), check.Has("runAsUser", s.RunAsUser), check.Has("runAsGroup", s.RunAsGroup))
		}
	})
}

// validateHostProcess wants a Windows pod to run either wholly in containers, or wholly on the node.
func validateHostProcess(c check.Check, spec *corev1.PodSpec) {
	var ofPod *bool
	if s := spec.SecurityContext; s != nil && s.WindowsOptions != nil {
		ofPod = s.WindowsOptions.HostProcess
	}
	onHost, all := 0, 0
	for container := range AllContainers(spec) {
		if all++; ptr.Deref(cmp.Or(hostProcess(container), ofPod), false) {
			onHost++
		}
	}
	if onHost > 0 {
		c.That("", "", onHost == all, "if one container is a hostProcess container, all must be")
		c.That("hostNetwork", false, spec.HostNetwork, "must be true if the pod has hostProcess containers")
	}
	if ofPod != nil {
		eachContainer(c, spec, func(c check.Check, container *corev1.Container) {
			own := ptr.Deref(hostProcess(container), *ofPod)
			c.That("securityContext.windowsOptions.hostProcess", own, own == *ofPod, "must be the same as the pod's")
		})
	}
}

func hostProcess(container *corev1.Container) *bool {
	if s := container.SecurityContext; s != nil && s.WindowsOptions != nil {
		return s.WindowsOptions.HostProcess
	}
	return nil
}

func validateWindowsOptions(c check.Check, options *corev1.WindowsSecurityContextOptions) {
	check.NilOrIs(c, "gmsaCredentialSpecName", options.GMSACredentialSpecName, Subdomain)
	if spec := options.GMSACredentialSpec; spec != nil && c.Require("gmsaCredentialSpec", *spec != "") {
		c.MaxLength("gmsaCredentialSpec", *spec, 64<<10)
	}
	check.NilOrIs(c, "runAsUserName", options.RunAsUserName, windowsAccount)
}

var (
	netBIOSDomain = regexp.MustCompile(`^[^\\/:*?"<>|.][^\\/:*?"<>|]{0,14}$`)
	dnsDomain     = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?(\.[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?)*$`)
)

// windowsAccount is the format of USER and DOMAIN\USER.
func windowsAccount(account string) []string {
	domain, user, qualified := strings.Cut(account, `\`)
	if !qualified {
		user = account
	}
	switch {
	case strings.ContainsFunc(account, unicode.IsControl):
		return []string{"must not contain control characters"}
	case qualified && (len(domain) > 255 || !netBIOSDomain.MatchString(domain) && !dnsDomain.MatchString(domain)):
		return []string{"the domain must be a NetBIOS or a DNS name"}
	case len(user) > 104 || strings.Trim(user, ". ") == "" || strings.ContainsAny(user, `"/\:;|=,+*?<>@[]`):
		return []string{`the user must have up to 104 characters, not all dots and spaces, and none of "/\:;|=,+*?<>@[]`}
	}
	return nil
}
