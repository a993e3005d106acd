package admin

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Hosting describes a hub that runs as one pod in another cluster.
type Hosting struct {
	Namespace    string
	Image        string
	PullPolicy   string
	PullSecrets  []string
	NodeSelector map[string]string
	StorageSize  resource.QuantityValue
	StorageClass string
	Ephemeral    bool
	ServiceType  string
	Address      string // https://host:port, if clients don't use the Service's
	ServerArgs   []string
	Timeout      time.Duration
}

// AddFlags binds h to flags, and gives it their defaults.
func (h *Hosting) AddFlags(flags *pflag.FlagSet) {
	h.StorageSize.Quantity = resource.MustParse("10Gi")
	flags.StringVarP(&h.Namespace, "namespace", "n", "proa-federation", "the hub's `namespace` in the host")
	flags.StringVar(&h.Image, "image", "", "proa's `image`, as the host's nodes name it")
	flags.StringVar(&h.PullPolicy, "image-pull-policy", string(corev1.PullIfNotPresent), "`policy` for the image: Always, IfNotPresent or Never")
	flags.StringSliceVar(&h.PullSecrets, "image-pull-secrets", nil, "`Secrets` in --namespace with which to pull the image")
	flags.StringToStringVar(&h.NodeSelector, "node-selector", nil, "`labels` that the hub's node must have, as in disk=ssd,zone=a")
	flags.Var(&h.StorageSize, "storage-size", "size of the hub's volume")
	flags.StringVar(&h.StorageClass, "storage-class", "", "`class` of the hub's volume (default: the host's)")
	flags.BoolVar(&h.Ephemeral, "ephemeral", false, "use no volume, and lose the federation and its keys with the pod")
	flags.StringVar(&h.ServiceType, "service-type", string(corev1.ServiceTypeNodePort), "`type` of the hub's Service: NodePort, LoadBalancer or ClusterIP")
	flags.StringVar(&h.Address, "address", "", "`URL` at which clients reach the hub's Service (default: its own address)")
	flags.StringArrayVar(&h.ServerArgs, "server-arg", nil, "a `flag` for the hub's proa server, as in --server-arg=--event-ttl=2h; repeat it for more")
	flags.DurationVar(&h.Timeout, "timeout", 5*time.Minute, "how long to wait for the hub")
}

func (h *Hosting) validate() error {
	address, err := url.Parse(h.Address)
	_, selectorErr := labels.ValidatedSelectorFromSet(h.NodeSelector)
	badName := func(name string) bool { return len(content.IsDNS1123Subdomain(name)) > 0 }
	switch {
	case h.Image == "" || strings.ContainsAny(h.Image, " \t\n"):
		return errors.New("--image must name an image of proa that the host's nodes can pull; `make dist` builds one")
	case len(content.IsDNS1123Label(h.Namespace)) > 0:
		return fmt.Errorf("--namespace is %q; give a name such as proa-federation", h.Namespace)
	case !slices.Contains([]corev1.PullPolicy{corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever}, corev1.PullPolicy(h.PullPolicy)):
		return fmt.Errorf("--image-pull-policy is %q; choose Always, IfNotPresent or Never", h.PullPolicy)
	case slices.ContainsFunc(h.PullSecrets, badName):
		return fmt.Errorf("--image-pull-secrets is %q; give names of Secrets", h.PullSecrets)
	case selectorErr != nil:
		return fmt.Errorf("--node-selector: %w", selectorErr)
	case h.StorageSize.Sign() <= 0:
		return fmt.Errorf("--storage-size is %s; give a size such as 10Gi", &h.StorageSize)
	case h.StorageClass != "" && badName(h.StorageClass):
		return fmt.Errorf("--storage-class is %q; give the name of a StorageClass", h.StorageClass)
	case !slices.Contains([]corev1.ServiceType{corev1.ServiceTypeNodePort, corev1.ServiceTypeLoadBalancer, corev1.ServiceTypeClusterIP}, corev1.ServiceType(h.ServiceType)):
		return fmt.Errorf("--service-type is %q; choose NodePort, LoadBalancer or ClusterIP", h.ServiceType)
	case h.Address != "" && (err != nil || address.Hostname() == "" || h.Address != "https://"+address.Host):
		return fmt.Errorf("--address is %q; give a URL such as https://hub.example.com:443", h.Address)
	}
	return nil
}

const (
	hubName    = "proa-hub"
	hubPort    = 6443
	hubVolume  = "/var/lib/proa"
	hubDataDir = hubVolume + "/data" // a volume's root may hold lost+found
	hubUser    = 65532
)

func hubLabels() map[string]string { return map[string]string{"app.kubernetes.io/name": hubName} }

func (h *Hosting) metadata() metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: h.Namespace, Name: hubName, Labels: hubLabels()}
}

func (h *Hosting) namespace() *corev1.Namespace {
	return &corev1.Namespace{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"}, ObjectMeta: metav1.ObjectMeta{Name: h.Namespace}}
}

func (h *Hosting) service() *corev1.Service {
	return &corev1.Service{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Service"}, ObjectMeta: h.metadata(), Spec: corev1.ServiceSpec{
		Type: corev1.ServiceType(h.ServiceType), Selector: hubLabels(),
		Ports: []corev1.ServicePort{{Name: "https", Protocol: corev1.ProtocolTCP, Port: 443, TargetPort: intstr.FromInt32(hubPort)}},
	}}
}

func (h *Hosting) claim() *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolumeClaim"}, ObjectMeta: h.metadata()}
	claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	claim.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: h.StorageSize.Quantity}
	if h.StorageClass != "" {
		claim.Spec.StorageClassName = &h.StorageClass
	}
	return claim
}

// deployment never runs two hubs at once. Its pod meets the restricted Pod Security standard, and has no rights in the host.
func (h *Hosting) deployment(host string) *appsv1.Deployment {
	volume := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: hubName}}
	if h.Ephemeral {
		volume = corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
	}
	pod := corev1.PodSpec{
		Containers: []corev1.Container{h.container(host)}, Volumes: []corev1.Volume{{Name: "data", VolumeSource: volume}},
		NodeSelector: h.NodeSelector, AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
		SecurityContext: &corev1.PodSecurityContext{
			RunAsNonRoot: new(true), RunAsUser: new(int64(hubUser)), RunAsGroup: new(int64(hubUser)),
			FSGroup: new(int64(hubUser)), FSGroupChangePolicy: new(corev1.FSGroupChangeOnRootMismatch), // or each start would open the keys to the group
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
	}
	for _, name := range h.PullSecrets {
		pod.ImagePullSecrets = append(pod.ImagePullSecrets, corev1.LocalObjectReference{Name: name})
	}
	return &appsv1.Deployment{TypeMeta: metav1.TypeMeta{APIVersion: "apps/v1", Kind: "Deployment"}, ObjectMeta: h.metadata(), Spec: appsv1.DeploymentSpec{
		Replicas: new(int32(1)), Strategy: appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType},
		Selector: &metav1.LabelSelector{MatchLabels: hubLabels()},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: hubLabels()}, Spec: pod},
	}}
}

func (h *Hosting) container(host string) corev1.Container {
	args := []string{"server", "--federation", "--data-dir=" + hubDataDir, "--tls-san=" + hubName + "." + h.Namespace + ".svc"}
	if host != "" {
		args = append(args, "--tls-san="+host)
	}
	ready := &corev1.HTTPGetAction{Scheme: corev1.URISchemeHTTPS, Port: intstr.FromInt32(hubPort), Path: "/readyz"}
	return corev1.Container{
		Name: "hub", Image: h.Image, ImagePullPolicy: corev1.PullPolicy(h.PullPolicy), Args: append(args, h.ServerArgs...),
		VolumeMounts:   []corev1.VolumeMount{{Name: "data", MountPath: hubVolume}},
		ReadinessProbe: &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: ready}, PeriodSeconds: 2, TimeoutSeconds: 5},
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
			corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("128Mi"),
		}},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
	}
}
