package admin

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"
	nodeutil "k8s.io/component-helpers/node/util"
	"k8s.io/streaming/pkg/httpstream"
	"sigs.k8s.io/yaml"

	"proa.dev/proa/internal/auth"
	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/printable"
)

// An installer puts one hub into a host cluster.
type installer struct {
	*Hosting
	Report
	config *rest.Config
	host   kubernetes.Interface
}

// Install runs a hub in the cluster at config, or updates the one that is there, and returns its administrator's
// kubeconfig. A dry run prints the objects instead.
func Install(ctx context.Context, config *rest.Config, hosting *Hosting, report Report) (kubeconfig []byte, err error) {
	if err := hosting.validate(); err != nil {
		return nil, err
	}
	in := &installer{Hosting: hosting, Report: report, config: config}
	if report.DryRun {
		return nil, in.print()
	}
	if in.host, err = kubernetes.NewForConfig(config); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, in.Timeout)
	defer cancel()
	if err := in.prepare(ctx); err != nil {
		return nil, err
	}
	address := in.Address
	if address == "" { // it goes in the hub's certificate, so it comes before the pod
		if address, err = in.await(ctx, "an address", in.serviceAddress); err != nil {
			return nil, err
		}
	}
	if _, err := in.host.AppsV1().Deployments(in.Namespace).Patch(ctx, hubName, types.ApplyPatchType, asJSON(in.deployment(hostOf(address))), applying()); err != nil {
		return nil, err
	}
	pod, err := in.await(ctx, "the hub's pod", in.readyPod)
	if err != nil {
		return nil, err
	}
	if kubeconfig, err = in.issue(ctx, pod, address+api.Path); err == nil {
		in.did("The federation is on, at %s", address+api.Path)
	}
	return kubeconfig, err
}

func hostOf(address string) string {
	if u, err := url.Parse(address); err == nil {
		return u.Hostname()
	}
	return ""
}

func asJSON(obj metav1.Object) []byte {
	data, _ := json.Marshal(obj) // API types always encode
	return data
}

func applying() metav1.PatchOptions { return forced().ToPatchOptions() }

func (in *installer) print() error {
	objects := []metav1.Object{in.namespace(), in.service(), in.deployment(hostOf(in.Address))}
	if !in.Ephemeral {
		objects = append(objects, in.claim())
	}
	for _, obj := range objects {
		text, err := yaml.Marshal(obj)
		if err != nil {
			return err
		}
		in.say("---\n%s", bytes.TrimSpace(text))
	}
	return nil
}

// prepare writes all but the Deployment.
func (in *installer) prepare(ctx context.Context) error {
	core := in.host.CoreV1()
	if _, err := core.Namespaces().Patch(ctx, in.Namespace, types.ApplyPatchType, asJSON(in.namespace()), applying()); err != nil {
		return fmt.Errorf("make the hub's namespace in %s: %w", in.config.Host, err)
	}
	claims := core.PersistentVolumeClaims(in.Namespace)
	if !in.Ephemeral {
		if _, err := claims.Patch(ctx, hubName, types.ApplyPatchType, asJSON(in.claim()), applying()); err != nil {
			return err
		}
	} else if _, err := claims.Get(ctx, hubName, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return cmp.Or(err, errors.New("the hub there has a volume, and --ephemeral would replace it with an empty hub; drop the flag, or choose another --namespace"))
	}
	_, err := core.Services(in.Namespace).Patch(ctx, hubName, types.ApplyPatchType, asJSON(in.service()), applying())
	return err
}

// await repeats find until it has a result, and tells the user each new reason why it has none.
func (in *installer) await(ctx context.Context, what string, find func(context.Context) (result, whyNot string, err error)) (result string, err error) {
	var last string
	err = wait.PollUntilContextCancel(ctx, 500*time.Millisecond, true, func(ctx context.Context) (done bool, err error) {
		var why string
		if result, why, err = find(ctx); why != "" && why != last {
			last = why
			in.say("Waiting for %s: %s", what, printable.Line(why))
		}
		return result != "", err
	})
	if err != nil && (ctx.Err() != nil || wait.Interrupted(err)) {
		return "", fmt.Errorf("gave up waiting for %s: %s; mend that and run this again, or delete the namespace %s", what, printable.Line(last), in.Namespace)
	}
	return result, err
}

func (in *installer) serviceAddress(ctx context.Context) (address, whyNot string, err error) {
	service, err := in.host.CoreV1().Services(in.Namespace).Get(ctx, hubName, metav1.GetOptions{})
	if err != nil {
		return "", "", err
	}
	at := func(host string, port int32) string {
		return "https://" + net.JoinHostPort(host, strconv.Itoa(int(port)))
	}
	switch port, balancers := service.Spec.Ports[0], service.Status.LoadBalancer.Ingress; {
	case service.Spec.Type == corev1.ServiceTypeClusterIP:
		return at(service.Spec.ClusterIP, port.Port), "", nil
	case service.Spec.Type == corev1.ServiceTypeNodePort:
		host, err := in.nodeAddress(ctx)
		if host == "" {
			return "", "no node that matches --node-selector is ready", err
		}
		return at(host, port.NodePort), "", nil
	case len(balancers) > 0:
		return at(cmp.Or(balancers[0].Hostname, balancers[0].IP), port.Port), "", nil
	}
	return "", "the Service has no load balancer; --service-type=NodePort needs none", nil
}

func (in *installer) nodeAddress(ctx context.Context) (string, error) {
	nodes, err := in.host.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: labels.Set(in.NodeSelector).String()})
	if err != nil {
		return "", err
	}
	for _, sort := range []corev1.NodeAddressType{corev1.NodeExternalIP, corev1.NodeInternalIP} {
		for _, node := range nodes.Items {
			for _, address := range node.Status.Addresses {
				if _, ready := nodeutil.GetNodeCondition(&node.Status, corev1.NodeReady); address.Type == sort && ready != nil && ready.Status == corev1.ConditionTrue {
					return address.Address, nil
				}
			}
		}
	}
	return "", nil
}

func (in *installer) readyPod(ctx context.Context) (name, whyNot string, err error) {
	d, err := in.host.AppsV1().Deployments(in.Namespace).Get(ctx, hubName, metav1.GetOptions{})
	if err != nil {
		return "", "", err
	}
	pods, err := in.host.CoreV1().Pods(in.Namespace).List(ctx, metav1.ListOptions{LabelSelector: labels.Set(hubLabels()).String()})
	if err != nil {
		return "", "", err
	}
	rolledOut := d.Status.ObservedGeneration == d.Generation && d.Status.UpdatedReplicas == 1 && d.Status.Replicas == 1 && d.Status.ReadyReplicas == 1
	whyNot = "it is starting"
	for _, condition := range d.Status.Conditions {
		if condition.Type == appsv1.DeploymentReplicaFailure {
			whyNot = condition.Message
		}
	}
	for _, pod := range pods.Items {
		if pod.DeletionTimestamp == nil && pod.Status.Phase == corev1.PodRunning && rolledOut {
			return pod.Name, "", nil
		}
		whyNot = cmp.Or(trouble(&pod), whyNot)
	}
	return "", whyNot, nil
}

// trouble returns what keeps a pod from running, or "".
func trouble(pod *corev1.Pod) string {
	for _, c := range pod.Status.ContainerStatuses {
		if ended := cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated); ended != nil && ended.Message != "" {
			return ended.Message
		}
		if waiting := c.State.Waiting; waiting != nil && waiting.Message != "" {
			return waiting.Message
		}
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled {
			return condition.Message
		}
	}
	return ""
}

// issue has the hub make the credentials, so that its CA's key never leaves its volume.
func (in *installer) issue(ctx context.Context, pod, server string) ([]byte, error) {
	command := []string{"proa", "kubeconfig", auth.AdminUser, "--group=" + auth.AdminGroup, "--data-dir=" + hubDataDir, "--server=" + server}
	target := in.host.CoreV1().RESTClient().Post().Namespace(in.Namespace).Resource("pods").Name(pod).SubResource("exec").
		VersionedParams(&corev1.PodExecOptions{Container: "hub", Command: command, Stdout: true, Stderr: true}, scheme.ParameterCodec).URL()
	socket, socketErr := remotecommand.NewWebSocketExecutor(in.config, http.MethodGet, target.String())
	spdy, spdyErr := remotecommand.NewSPDYExecutor(in.config, http.MethodPost, target)
	executor, err := remotecommand.NewFallbackExecutor(socket, spdy, httpstream.IsUpgradeFailure)
	if err := errors.Join(socketErr, spdyErr, err); err != nil {
		return nil, err
	}
	var out, complaint bytes.Buffer
	if err := executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdout: &out, Stderr: &complaint}); err != nil {
		return nil, fmt.Errorf("have the pod %s issue a kubeconfig: %w %s", pod, err, printable.Line(complaint.String()))
	}
	return out.Bytes(), nil
}
