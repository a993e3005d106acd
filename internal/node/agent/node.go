//go:build linux

package agent

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"runtime"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	informers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/component-helpers/apimachinery/lease"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/clock"

	"proa.dev/proa/internal/node/agent/volume"
)

const (
	apiTimeout = 30 * time.Second
	// The lease is the node's heartbeat. Its status is written only when it changes.
	leaseSeconds = 40
	leaseRenewal = 10 * time.Second
)

// newNode returns the Node as it first registers.
func (a *agent) newNode() *corev1.Node {
	labels := map[string]string{
		corev1.LabelOSStable: runtime.GOOS, corev1.LabelArchStable: runtime.GOARCH,
		"beta.kubernetes.io/os": runtime.GOOS, "beta.kubernetes.io/arch": runtime.GOARCH,
		corev1.LabelHostname: strings.TrimRight(a.Name[:min(len(a.Name), 63)], "-."),
	}
	maps.Copy(labels, a.Labels)
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: a.Name, Labels: labels}, Spec: corev1.NodeSpec{Taints: a.taints}}
	node.Annotations = map[string]string{volume.LocalAnnotation: a.volumes.LocalDir, "volumes.kubernetes.io/controller-managed-attach-detach": "true"}
	node.Status = a.nodeStatus(node.Status, runtimeReport{trouble: "the node is starting"}, time.Now())
	return node
}

// register creates the Node or, if it exists, gives it the labels that this agent was started with.
func (a *agent) register(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	nodes, own := a.Client.CoreV1().Nodes(), a.newNode()
	node, err := nodes.Create(ctx, own, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		node, err = a.markNode(ctx, own.Labels, own.Annotations)
	}
	if err != nil {
		return err
	}
	if node.Status.Allocatable == nil { // made by an administrator
		node.Status.Allocatable = own.Status.Allocatable
	}
	a.node.Store(node)
	return nil
}

// markNode adds labels and annotations to the Node.
func (a *agent) markNode(ctx context.Context, labels, annotations map[string]string) (*corev1.Node, error) {
	patch, _ := json.Marshal(map[string]metav1.ObjectMeta{"metadata": {Labels: labels, Annotations: annotations}}) // strings always encode
	return a.Client.CoreV1().Nodes().Patch(ctx, a.Name, types.MergePatchType, patch, metav1.PatchOptions{})
}

// reclaimVolumes deletes the folders of local volumes when the control plane asks.
func (a *agent) reclaimVolumes(ctx context.Context) {
	for ctx.Err() == nil {
		next := a.nodeSeen.next()
		a.insist(ctx, "delete a volume's folder", func() error {
			answers, err := a.volumes.Reclaim(a.node.Load())
			if len(answers) == 0 {
				return err
			}
			_, unsent := a.markNode(ctx, nil, answers)
			return errors.Join(err, unsent)
		})
		next.Wait(ctx, time.Time{})
	}
}

// keepNode renews the node's lease and keeps its status true.
func (a *agent) keepNode(ctx context.Context) {
	a.running.Go(func() { a.watchNode(ctx) })
	a.running.Go(func() { a.reclaimVolumes(ctx) })
	a.running.Go(func() {
		lease.NewController(clock.RealClock{}, a.Client, a.Name, leaseSeconds, nil, leaseRenewal, a.Name, corev1.NamespaceNodeLease,
			func(l *coordinationv1.Lease) error {
				l.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: a.Name, UID: a.node.Load().UID}}
				return nil
			}).Run(a.logging(ctx))
	})
	for {
		var report runtimeReport
		a.insist(ctx, "write the node's status", func() error {
			report = a.askRuntime(ctx)
			return a.writeNodeStatus(ctx, report)
		})
		var again time.Time
		if report.trouble != "" { // a runtime doesn't say when its network plugin has arrived
			again = time.Now().Add(time.Second)
		}
		if !a.nodeChanged.Wait(ctx, again) {
			return
		}
	}
}

func (a *agent) watchNode(ctx context.Context) {
	informer := informers.NewFilteredNodeInformer(a.Client, 0, nil, func(o *metav1.ListOptions) {
		o.FieldSelector = fields.OneTermEqualSelector("metadata.name", a.Name).String()
	})
	changed := func(object any) {
		a.node.Store(object.(*corev1.Node))
		a.nodeChanged.Send()
		a.nodeSeen.send()
	}
	// Neither call fails before the informer has run.
	_ = informer.SetTransform(dropManagedFields)
	_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    changed,
		UpdateFunc: func(_, object any) { changed(object) },
		DeleteFunc: func(any) { a.Log.Warn("the Node was deleted; restart proa on this machine to register it again") },
	})
	informer.RunWithContext(a.logging(ctx))
}

// runtimeReport is the runtime's part in the node's status.
type runtimeReport struct {
	trouble string // why it can't run pods, if it can't
	status  *cri.StatusResponse
	images  []*cri.Image
}

// askRuntime also hands the runtime the node's pod ranges, without which its network isn't ready.
func (a *agent) askRuntime(ctx context.Context) (report runtimeReport) {
	var err error
	if ranges := a.node.Load().Spec.PodCIDRs; len(ranges) > 0 && !a.podCIDRsSent.Load() {
		err = a.runtime.UpdateRuntimeConfig(ctx, &cri.RuntimeConfig{NetworkConfig: &cri.NetworkConfig{PodCidr: strings.Join(ranges, ",")}})
		a.podCIDRsSent.Store(err == nil)
	}
	if err == nil {
		report.status, err = a.runtime.Status(ctx, false)
	}
	if err == nil {
		report.images, err = a.images.ListImages(ctx, nil)
	}
	if err != nil {
		return runtimeReport{trouble: "container runtime is down: " + err.Error()}
	}
	for _, c := range report.status.GetStatus().GetConditions() {
		if !c.Status && (c.Type == cri.RuntimeReady || c.Type == cri.NetworkReady) {
			report.trouble = "container runtime reports " + c.Type + "=false: " + c.Reason + ": " + c.Message
		}
	}
	return report
}

func (a *agent) writeNodeStatus(ctx context.Context, report runtimeReport) error {
	node := a.node.Load().DeepCopy()
	status := a.nodeStatus(node.Status, report, time.Now())
	if equality.Semantic.DeepEqual(status, node.Status) {
		return nil
	}
	node.Status = status
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	_, err := a.Client.CoreV1().Nodes().UpdateStatus(ctx, node, metav1.UpdateOptions{})
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) { // the watch will bring the news
		return nil
	}
	return err
}
