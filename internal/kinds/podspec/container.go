package podspec

import (
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"proa.dev/proa/internal/registry/check"
)

func (r *rules) validateContainers(c check.Check) {
	spec := r.spec
	c.Require("containers", len(spec.Containers) > 0)
	check.Each(c, "containers", spec.Containers, func(c check.Check, container *corev1.Container) {
		r.validateContainer(c, container)
		r.validateHealth(c, container)
		if spec.HostNetwork {
			validateHostNetworkPorts(c, container)
		}
	})
	check.Each(c, "initContainers", spec.InitContainers, r.validateInitContainer)

	// Init containers run one at a time, so each may use a host port that another does.
	validateHostPorts(c, "containers", spec.Containers, true)
	validateHostPorts(c, "initContainers", spec.InitContainers, false)

	if len(spec.EphemeralContainers) > 0 {
		targets := maps.Clone(r.containers)
		check.Each(c, "ephemeralContainers", spec.EphemeralContainers, func(c check.Check, e *corev1.EphemeralContainer) {
			r.validateEphemeralContainer(c, asContainer(e))
			if e.TargetContainerName != "" && !targets[e.TargetContainerName] {
				c.NotFound("targetContainerName", e.TargetContainerName)
			}
		})
	}
}

// validateContainer applies the rules that hold for all three sorts of container.
func (r *rules) validateContainer(c check.Check, container *corev1.Container) {
	c.Is("name", container.Name, Label)
	Once(c, "name", r.containers, container.Name)
	if c.Require("image", container.Image != "") && r.isPod && strings.TrimSpace(container.Image) != container.Image {
		c.Invalid("image", container.Image, "must not have leading or trailing whitespace")
	}
	validatePullPolicy(c, "imagePullPolicy", container.ImagePullPolicy)
	check.OneOf(c, "terminationMessagePolicy", container.TerminationMessagePolicy,
		corev1.TerminationMessageReadFile, corev1.TerminationMessageFallbackToLogsOnError)
	validatePorts(c, container.Ports)
	r.validateEnv(c, container)
	r.validateMounts(c, container)
	r.validateRequirements(c.Field("resources"), &container.Resources, ValidateContainerResourceName)
	r.validateResizePolicy(c, container.ResizePolicy)
	validateRestartRules(c, container)
	check.Optional(c, "securityContext", container.SecurityContext, r.validateContainerSecurity)
	r.validateProfilesAgree(c, container)
}

func validatePullPolicy(c check.Check, name string, policy corev1.PullPolicy) {
	check.OneOf(c, name, policy, corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever)
}

func (r *rules) validateInitContainer(c check.Check, container *corev1.Container) {
	r.validateContainer(c, container)
	if IsSidecar(container) {
		r.validateHealth(c, container)
		return
	}
	forbidHealth(c, container, "may not be set for init containers without restartPolicy=Always")
	check.Each(c, "resizePolicy", container.ResizePolicy, func(c check.Check, policy *corev1.ContainerResizePolicy) {
		c.That("restartPolicy", policy.RestartPolicy, policy.RestartPolicy != corev1.RestartContainer,
			"an init container that runs to completion cannot be restarted for a resize")
	})
}

// validateEphemeralContainer refuses what would change the pod's resources, ports or readiness, which
// were settled before the container was added.
func (r *rules) validateEphemeralContainer(c check.Check, container *corev1.Container) {
	const why = "cannot be set for an ephemeral container"
	r.validateContainer(c, container)
	forbidHealth(c, container, why)
	asks := &container.Resources
	c.Forbid("ports", len(container.Ports) > 0, why)
	c.Forbid("resources", len(asks.Limits)+len(asks.Requests)+len(asks.Claims) > 0, why)
	c.Forbid("resizePolicy", len(container.ResizePolicy) > 0, why)
	c.Forbid("restartPolicy", container.RestartPolicy != nil, why)
	c.Forbid("restartPolicyRules", len(container.RestartPolicyRules) > 0, why)
	check.Each(c, "volumeMounts", container.VolumeMounts, func(c check.Check, mount *corev1.VolumeMount) {
		c.Forbid("subPath", mount.SubPath != "", why)
		c.Forbid("subPathExpr", mount.SubPathExpr != "", why)
	})
}

func validateRestartRules(c check.Check, container *corev1.Container) {
	check.NilOrOneOf(c, "restartPolicy", container.RestartPolicy,
		corev1.ContainerRestartPolicyAlways, corev1.ContainerRestartPolicyNever, corev1.ContainerRestartPolicyOnFailure)
	if len(container.RestartPolicyRules) > 0 && container.RestartPolicy == nil {
		c.Required("restartPolicy", "says what happens when no rule of restartPolicyRules matches")
	}
	c.MaxItems("restartPolicyRules", len(container.RestartPolicyRules), 20)
	check.Each(c, "restartPolicyRules", container.RestartPolicyRules, func(c check.Check, rule *corev1.ContainerRestartRule) {
		check.OneOf(c, "action", rule.Action, corev1.ContainerRestartRuleActionRestart, corev1.ContainerRestartRuleActionRestartAllContainers)
		if c.Require("exitCodes", rule.ExitCodes != nil) {
			check.OneOf(c, "exitCodes.operator", rule.ExitCodes.Operator,
				corev1.ContainerRestartRuleOnExitCodesOpIn, corev1.ContainerRestartRuleOnExitCodesOpNotIn)
			c.MaxItems("exitCodes.values", len(rule.ExitCodes.Values), 255)
		}
	})
}

func (r *rules) validateResizePolicy(c check.Check, policies []corev1.ContainerResizePolicy) {
	check.Unique(c, "resizePolicy", policies, "", func(p *corev1.ContainerResizePolicy) corev1.ResourceName { return p.ResourceName })
	for _, policy := range policies {
		check.OneOf(c, "resizePolicy", policy.ResourceName, corev1.ResourceCPU, corev1.ResourceMemory)
		check.OneOf(c, "resizePolicy", policy.RestartPolicy, corev1.NotRequired, corev1.RestartContainer)
		if r.spec.RestartPolicy == corev1.RestartPolicyNever && policy.RestartPolicy != corev1.NotRequired {
			c.Invalid("resizePolicy", policy.RestartPolicy, "must be 'NotRequired' when the pod's restartPolicy is 'Never'")
		}
	}
}
