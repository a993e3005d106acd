package podspec

import (
	"math"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/node/util/sysctl"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/registry/check"
)

func (r *rules) validateSecurity(c check.Check) {
	spec := r.spec
	if spec.HostPID && ptr.Deref(spec.ShareProcessNamespace, false) {
		c.Invalid("shareProcessNamespace", true, "may not be set together with hostPID")
	}
	if !ptr.Deref(spec.HostUsers, true) {
		const why = "may not be set when hostUsers is false"
		c.Forbid("hostNetwork", spec.HostNetwork, why)
		c.Forbid("HostPID", spec.HostPID, why) // stock servers spell these two with capitals
		c.Forbid("HostIPC", spec.HostIPC, why)
	}
	check.Optional(c, "securityContext", spec.SecurityContext, r.validatePodSecurity)
}

func (r *rules) validatePodSecurity(c check.Check, s *corev1.PodSecurityContext) {
	validateID(c, "runAsUser", s.RunAsUser)
	validateID(c, "runAsGroup", s.RunAsGroup)
	validateID(c, "fsGroup", s.FSGroup)
	check.Each(c, "supplementalGroups", s.SupplementalGroups, func(c check.Check, id *int64) { validateID(c, "", id) })
	check.NilOrOneOf(c, "supplementalGroupsPolicy", s.SupplementalGroupsPolicy, corev1.SupplementalGroupsPolicyMerge, corev1.SupplementalGroupsPolicyStrict)
	check.NilOrOneOf(c, "fsGroupChangePolicy", s.FSGroupChangePolicy, corev1.FSGroupChangeAlways, corev1.FSGroupChangeOnRootMismatch)
	check.NilOrOneOf(c, "seLinuxChangePolicy", s.SELinuxChangePolicy, corev1.SELinuxChangePolicyMountOption, corev1.SELinuxChangePolicyRecursive)
	check.Optional(c, "seccompProfile", s.SeccompProfile, validateSeccomp)
	check.Optional(c, "appArmorProfile", s.AppArmorProfile, validateAppArmor)
	check.Optional(c, "windowsOptions", s.WindowsOptions, validateWindowsOptions)
	r.validateSeccompAgrees(c, corev1.SeccompPodAnnotationKey, s.SeccompProfile)
	check.Each(c, "sysctls", s.Sysctls, r.validateSysctl)
	check.Unique(c, "sysctls", s.Sysctls, "name", func(s *corev1.Sysctl) string { return s.Name })
}

func validateID(c check.Check, name string, id *int64) {
	check.NilOrBetween(c, name, id, 0, math.MaxInt32)
}

var sysctlName = regexp.MustCompile(`^[a-z0-9]([-_a-z0-9]*[a-z0-9])?([./][a-z0-9]([-_a-z0-9]*[a-z0-9])?)*$`)

// validateSysctl keeps a pod from tuning a namespace that it shares with the node.
func (r *rules) validateSysctl(c check.Check, s *corev1.Sysctl) {
	if c.MaxLength("name", s.Name, 253) && c.That("name", s.Name, sysctlName.MatchString(s.Name), "must be a kernel parameter, such as net.core.somaxconn") {
		namespace, _, _ := sysctl.GetNamespace(s.Name)
		c.That("name", s.Name, !r.spec.HostNetwork || namespace != sysctl.NetNamespace, "may not be specified when 'hostNetwork' is true")
		c.That("name", s.Name, !r.spec.HostIPC || namespace != sysctl.IPCNamespace, "may not be specified when 'hostIPC' is true")
	}
}

func (r *rules) validateContainerSecurity(c check.Check, s *corev1.SecurityContext) {
	validateID(c, "runAsUser", s.RunAsUser)
	validateID(c, "runAsGroup", s.RunAsGroup)
	check.NilOrOneOf(c, "procMount", s.ProcMount, corev1.DefaultProcMount, corev1.UnmaskedProcMount)
	if ptr.Deref(s.ProcMount, "") == corev1.UnmaskedProcMount && ptr.Deref(r.spec.HostUsers, true) {
		c.Invalid("procMount", *s.ProcMount, "`hostUsers` must be false to use `Unmasked`")
	}
	if !ptr.Deref(s.AllowPrivilegeEscalation, true) {
		c.Forbid("", ptr.Deref(s.Privileged, false), "cannot set `allowPrivilegeEscalation` to false and `privileged` to true")
		c.Forbid("", s.Capabilities != nil && slices.Contains(s.Capabilities.Add, "CAP_SYS_ADMIN"),
			"cannot set `allowPrivilegeEscalation` to false and add CAP_SYS_ADMIN")
	}
	check.Optional(c, "seccompProfile", s.SeccompProfile, validateSeccomp)
	check.Optional(c, "appArmorProfile", s.AppArmorProfile, validateAppArmor)
	check.Optional(c, "windowsOptions", s.WindowsOptions, validateWindowsOptions)
}

func validateSeccomp(c check.Check, profile *corev1.SeccompProfile) {
	if validateProfile(c, string(profile.Type), profile.LocalhostProfile) {
		c.IfSet("localhostProfile", *profile.LocalhostProfile, relativePath)
	}
}

func validateAppArmor(c check.Check, profile *corev1.AppArmorProfile) {
	if validateProfile(c, string(profile.Type), profile.LocalhostProfile) {
		name := *profile.LocalhostProfile
		c.That("localhostProfile", name, name != "" && name == strings.TrimSpace(name), "must not be empty, or padded with whitespace")
		c.MaxLength("localhostProfile", name, 4095)
	}
}

// validateProfile checks the form that seccomp and AppArmor share, and reports whether it names a profile on the node.
func validateProfile(c check.Check, profileType string, localhost *string) bool {
	check.OneOf(c, "type", profileType, "Localhost", "RuntimeDefault", "Unconfined")
	if profileType == "Localhost" {
		return c.Require("localhostProfile", localhost != nil)
	}
	c.Forbid("localhostProfile", localhost != nil, "can only be set when type is Localhost")
	return false
}
