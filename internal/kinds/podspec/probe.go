package podspec

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/registry/check"
)

// validateHealth checks the probes and hooks of a container that keeps running.
func (r *rules) validateHealth(c check.Check, container *corev1.Container) {
	check.Optional(c, "livenessProbe", container.LivenessProbe, validateKillingProbe)
	check.Optional(c, "startupProbe", container.StartupProbe, validateKillingProbe)
	check.Optional(c, "readinessProbe", container.ReadinessProbe, func(c check.Check, probe *corev1.Probe) {
		validateProbe(c, probe)
		if seconds := probe.TerminationGracePeriodSeconds; seconds != nil {
			c.Invalid("terminationGracePeriodSeconds", *seconds, "must not be set: a readiness probe stops nothing")
		}
	})
	if hooks := container.Lifecycle; hooks != nil {
		check.Optional(c, "lifecycle.postStart", hooks.PostStart, r.validateHook)
		check.Optional(c, "lifecycle.preStop", hooks.PreStop, r.validateHook)
	}
}

func forbidHealth(c check.Check, container *corev1.Container, why string) {
	c.Forbid("lifecycle", container.Lifecycle != nil, why)
	c.Forbid("livenessProbe", container.LivenessProbe != nil, why)
	c.Forbid("readinessProbe", container.ReadinessProbe != nil, why)
	c.Forbid("startupProbe", container.StartupProbe != nil, why)
}

// validateKillingProbe checks a probe whose failure ends the container.
func validateKillingProbe(c check.Check, probe *corev1.Probe) {
	validateProbe(c, probe)
	if probe.SuccessThreshold != 1 {
		c.Invalid("successThreshold", probe.SuccessThreshold, "must be 1")
	}
}

func validateProbe(c check.Check, probe *corev1.Probe) {
	c.ExactlyOne(check.Has("exec", probe.Exec), check.Has("httpGet", probe.HTTPGet),
		check.Has("tcpSocket", probe.TCPSocket), check.Has("grpc", probe.GRPC))
	validateActions(c, probe.Exec, probe.HTTPGet, probe.TCPSocket)
	if probe.GRPC != nil {
		Port(c, "grpc.port", probe.GRPC.Port)
	}
	check.AtLeast(c, "initialDelaySeconds", probe.InitialDelaySeconds, 0)
	check.AtLeast(c, "timeoutSeconds", probe.TimeoutSeconds, 0)
	check.AtLeast(c, "periodSeconds", probe.PeriodSeconds, 0)
	check.AtLeast(c, "successThreshold", probe.SuccessThreshold, 0)
	check.AtLeast(c, "failureThreshold", probe.FailureThreshold, 0)
	check.NilOrAtLeast(c, "terminationGracePeriodSeconds", probe.TerminationGracePeriodSeconds, 1)
}

func (r *rules) validateHook(c check.Check, hook *corev1.LifecycleHandler) {
	c.ExactlyOne(check.Has("exec", hook.Exec), check.Has("httpGet", hook.HTTPGet),
		check.Has("tcpSocket", hook.TCPSocket), check.Has("sleep", hook.Sleep))
	validateActions(c, hook.Exec, hook.HTTPGet, hook.TCPSocket)
	grace := ptr.Deref(r.spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
	if sleep := hook.Sleep; sleep != nil && (sleep.Seconds < 0 || sleep.Seconds > grace) {
		c.Invalid("sleep", sleep.Seconds, "must be non-negative and less than terminationGracePeriodSeconds (%d)", grace)
	}
}

// validateActions checks the actions that probes and hooks have in common.
func validateActions(c check.Check, exec *corev1.ExecAction, get *corev1.HTTPGetAction, socket *corev1.TCPSocketAction) {
	if exec != nil {
		c.Require("exec.command", len(exec.Command) > 0)
	}
	if get != nil {
		PortOrName(c, "httpGet.port", get.Port)
		check.OneOf(c, "httpGet.scheme", get.Scheme, corev1.URISchemeHTTP, corev1.URISchemeHTTPS)
		for _, header := range get.HTTPHeaders {
			c.Is("httpGet.httpHeaders", header.Name, validation.IsHTTPHeaderName)
		}
	}
	if socket != nil {
		PortOrName(c, "tcpSocket.port", socket.Port)
	}
}
