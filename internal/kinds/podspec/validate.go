package podspec

import (
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/validate/content"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"

	"proa.dev/proa/internal/registry/check"
)

// ValidateTemplate checks a pod template, for which c stands. old is the template that it replaces,
// or nil. A client is warned about a template only when it writes a new one.
func ValidateTemplate(c check.Check, template, old *corev1.PodTemplateSpec) {
	c.Labels("labels", template.Labels)
	c.Add(apivalidation.ValidateAnnotations(template.Annotations, c.Path("annotations")))
	ValidateAnnotations(c.Field("annotations"), template.Annotations, &template.Spec)
	newRules(&template.Spec, "", template.Annotations).validate(c.Field("spec"))
	c.Forbid("spec.ephemeralContainers", len(template.Spec.EphemeralContainers) > 0, "may not be set in a pod template")
	if old == nil || !equality.Semantic.DeepEqual(template, old) {
		Warn(c, &template.ObjectMeta, &template.Spec)
	}
}

// ValidatePod checks a pod's spec and the annotations that go with it. c stands for the pod.
func ValidatePod(c check.Check, pod *corev1.Pod) {
	if len(pod.Annotations) > 0 {
		ValidateAnnotations(c.Field("metadata.annotations"), pod.Annotations, &pod.Spec)
	}
	r := newRules(&pod.Spec, pod.Name, pod.Annotations)
	r.isPod = true
	r.validate(c.Field("spec"))
}

// rules holds what the parts of a spec need to know about each other.
type rules struct {
	spec        *corev1.PodSpec
	annotations map[string]string
	isPod       bool // not a template
	podName     string

	volumes    map[string]*corev1.VolumeSource
	claims     map[string]bool
	containers map[string]bool // the names seen so far
}

func newRules(spec *corev1.PodSpec, podName string, annotations map[string]string) *rules {
	return &rules{spec: spec, podName: podName, annotations: annotations, containers: map[string]bool{}}
}

func (r *rules) validate(c check.Check) {
	spec := r.spec
	// Containers refer to volumes and claims, so those come first.
	r.validateVolumes(c)
	r.validateResourceClaims(c)
	r.validateContainers(c)
	r.validatePodResources(c)
	r.validateSecurity(c)
	r.validateOS(c)
	validateNetwork(c, spec)
	validateScheduling(c, spec)

	check.OneOf(c, "restartPolicy", spec.RestartPolicy, corev1.RestartPolicyAlways, corev1.RestartPolicyOnFailure, corev1.RestartPolicyNever)
	check.NilOrBetween(c, "activeDeadlineSeconds", spec.ActiveDeadlineSeconds, 1, math.MaxInt32)
	c.IfSet("serviceAccountName", spec.ServiceAccountName, Subdomain)
	check.NilOrIs(c, "runtimeClassName", spec.RuntimeClassName, Subdomain)
	check.Each(c, "readinessGates", spec.ReadinessGates, func(c check.Check, gate *corev1.PodReadinessGate) {
		c.Is("conditionType", string(gate.ConditionType), content.IsLabelKey)
	})
}

func (r *rules) validateResourceClaims(c check.Check) {
	if len(r.spec.ResourceClaims) == 0 {
		return
	}
	_, mirror := r.annotations[corev1.MirrorPodAnnotationKey]
	c.Forbid("resourceClaims", mirror && r.isPod, "a static pod cannot use ResourceClaims")
	r.claims = map[string]bool{}
	check.Each(c, "resourceClaims", r.spec.ResourceClaims, func(c check.Check, claim *corev1.PodResourceClaim) {
		c.Is("name", claim.Name, Label)
		Once(c, "name", r.claims, claim.Name)
		c.That("", claim.Name, (claim.ResourceClaimName == nil) != (claim.ResourceClaimTemplateName == nil),
			"must set one of resourceClaimName and resourceClaimTemplateName")
		check.NilOrIs(c, "resourceClaimName", claim.ResourceClaimName, Subdomain)
		check.NilOrIs(c, "resourceClaimTemplateName", claim.ResourceClaimTemplateName, Subdomain)
	})
}
