package scheduler_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"proa.dev/proa/internal/control/controltest"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/server"
	"proa.dev/proa/internal/server/servertest"
)

// A cluster is a whole control plane. Its nodes are only objects, so a deleted pod stays until the test removes it.
type cluster struct {
	*testing.T
	*servertest.Cluster
}

func start(t *testing.T, options ...func(*server.Config)) cluster {
	t.Parallel()
	return cluster{t, servertest.Start(t, options...)}
}

// node is the rest of a line for controltest.Objects.
const node = "ready status.allocatable={cpu: 2, memory: 4Gi, pods: 110}"

func (c cluster) create(given string) {
	c.Helper()
	client := dynamic.NewForConfigOrDie(c.Config)
	for _, obj := range controltest.Objects(c.T, strings.ReplaceAll(given, " cpu=", " spec.containers.0.resources.requests.cpu=")) {
		obj.SetUID("")
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
		c.check(err)
		resource, _ := meta.UnsafeGuessKindToResource(obj.GetObjectKind().GroupVersionKind())
		_, err = client.Resource(resource).Namespace(obj.GetNamespace()).Create(c.Context(), &unstructured.Unstructured{Object: fields}, metav1.CreateOptions{})
		c.check(err)
	}
}

func (c cluster) check(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c cluster) patch(path, patch string) {
	c.Helper()
	c.check(c.Client.CoreV1().RESTClient().Patch(types.MergePatchType).AbsPath(path).Body([]byte(patch)).Do(c.Context()).Error())
}

func (c cluster) remove(pod string) {
	c.Helper()
	c.check(c.Client.CoreV1().Pods("default").Delete(c.Context(), pod, *metav1.NewDeleteOptions(0)))
}

func (c cluster) await(name string, is func(*corev1.Pod) bool) (pod *corev1.Pod) {
	c.Helper()
	servertest.Eventually(c, func() (err error) {
		if pod, err = c.Client.CoreV1().Pods("default").Get(c.Context(), name, metav1.GetOptions{}); err == nil && !is(pod) {
			err = fmt.Errorf("pod %s has node %q and status %+v", name, pod.Spec.NodeName, pod.Status)
		}
		return err
	})
	return pod
}

func on(node string) func(*corev1.Pod) bool {
	return func(pod *corev1.Pod) bool { return pod.Spec.NodeName == node }
}

func nominatedTo(node string) func(*corev1.Pod) bool {
	return func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" && pod.Status.NominatedNodeName == node }
}

func refused(why string) func(*corev1.Pod) bool {
	return func(pod *corev1.Pod) bool {
		c := workload.Condition(pod, corev1.PodScheduled)
		return c != nil && c.Status == corev1.ConditionFalse && c.Reason == corev1.PodReasonUnschedulable && strings.Contains(c.Message, why)
	}
}

func (c cluster) awaitEvent(pod, reason, message string) {
	c.Helper()
	servertest.Eventually(c, func() error {
		events, err := c.Client.CoreV1().Events("default").List(c.Context(), metav1.ListOptions{FieldSelector: "involvedObject.name=" + pod})
		if err == nil && !slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return e.Reason == reason && strings.Contains(e.Message, message) }) {
			err = fmt.Errorf("pod %s has no event %s: %s", pod, reason, message)
		}
		return err
	})
}

func TestAPodIsTriedAgainWhenSomethingChanges(t *testing.T) {
	c := start(t)
	c.create("pod first cpu=2")
	c.await("first", refused("no nodes available"))
	c.create("node a " + node)
	c.await("first", on("a"))
	c.awaitEvent("first", "Scheduled", "Successfully assigned default/first to a")

	c.create("pod second cpu=1\npod picky spec.nodeSelector={disk: ssd}")
	c.awaitEvent("second", "FailedScheduling", "0/1 nodes are available: 1 Insufficient cpu.")
	c.await("picky", refused("node affinity/selector"))
	c.remove("first")
	c.await("second", on("a"))
	c.patch("/api/v1/nodes/a", `{"metadata": {"labels": {"disk": "ssd"}}}`)
	c.await("picky", on("a"))

	c.create("pod follower spec.affinity.podAffinity.requiredDuringSchedulingIgnoredDuringExecution=[{topologyKey: disk, labelSelector: {matchLabels: {app: db}}}]")
	c.await("follower", refused("pod affinity"))
	c.create("pod leader labels={app: db}")
	c.await("follower", on("a"))
}

func TestSomePodsAreLeftAlone(t *testing.T) {
	c := start(t)
	c.create("node a " + node + "\npod gated cpu=1 spec.schedulingGates=[{name: example.com/wait}]\npod foreign cpu=1 spec.schedulerName=other\npod last cpu=2")
	c.await("last", on("a")) // so the others took no room
	c.remove("last")
	c.patch("/api/v1/namespaces/default/pods/gated", `{"spec": {"schedulingGates": null}}`)
	c.await("gated", on("a"))
	c.await("foreign", func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" && len(pod.Status.Conditions) == 0 })
}

// The pods wait while the scheduler is off, so that it finds them all at once.
func TestTheMostImportantPodGoesFirstAfterARestart(t *testing.T) {
	c := start(t, func(config *server.Config) { config.Disable = []string{server.Scheduler} })
	c.create("node a " + node + `
priorityclass high value=10 preemptionPolicy=Never
pod settled node=a cpu=1
pod low-{1..3} cpu=1
pod urgent cpu=1 spec.priorityClassName=high`)
	c.Stop()
	c.Cluster = servertest.Start(t, func(config *server.Config) { config.DataDir = c.DataDir })
	c.await("urgent", on("a"))
	for i := range 3 {
		c.await(fmt.Sprint("low-", i+1), refused("Insufficient cpu"))
	}
}

func TestPreemptionKeepsTheRoomThatItMakes(t *testing.T) {
	c := start(t)
	c.create("node a " + node + "\npriorityclass high value=10\npod victim cpu=1")
	c.await("victim", on("a"))
	c.create("pod urgent cpu=2 spec.priorityClassName=high")
	urgent := c.await("urgent", nominatedTo("a"))
	c.await("victim", func(pod *corev1.Pod) bool {
		mark := workload.Condition(pod, corev1.DisruptionTarget)
		return pod.DeletionTimestamp != nil && mark != nil && mark.Reason == corev1.PodReasonPreemptionByScheduler
	})
	c.awaitEvent("victim", "Preempted", string(urgent.UID))
	c.create("pod opportunist cpu=1")
	c.await("opportunist", refused("Insufficient cpu"))
	c.remove("victim")
	c.await("urgent", on("a"))
}

func TestEachPodGetsItsOwnLocalVolume(t *testing.T) {
	c := start(t)
	c.create("node n{1..6} labels={host: n$i} " + node + `
sc local provisioner=kubernetes.io/no-provisioner volumeBindingMode=WaitForFirstConsumer
pod db-{1..6} spec.volumes=[{name: v, ephemeral: {volumeClaimTemplate: {spec: {storageClassName: local, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}}}]
pv on-n{1..6} spec={storageClassName: local, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, local: {path: /data}}
  spec.nodeAffinity.required.nodeSelectorTerms=[{matchExpressions: [{key: host, operator: In, values: [n$i]}]}]`)
	for i := range 6 {
		pod := c.await(fmt.Sprint("db-", i+1), func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" })
		volume, err := c.Client.CoreV1().PersistentVolumes().Get(t.Context(), "on-"+pod.Spec.NodeName, metav1.GetOptions{})
		if c.check(err); volume.Spec.ClaimRef.Name != pod.Name+"-v" {
			t.Errorf("%s is on %s, whose volume belongs to %s", pod.Name, pod.Spec.NodeName, volume.Spec.ClaimRef.Name)
		}
	}
}

// The test plays the provisioner, which fails on the first node that it is given.
func TestAPodWaitsOnItsNodeForANewVolume(t *testing.T) {
	c := start(t)
	c.create("node a " + node + `
sc fast provisioner=disks.example.com volumeBindingMode=WaitForFirstConsumer
pvc data spec={storageClassName: fast, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
pod db spec.volumes=[{name: v, persistentVolumeClaim: {claimName: data}}]`)
	c.await("db", nominatedTo("a"))
	c.patch("/api/v1/nodes/a", `{"spec": {"unschedulable": true}}`)
	c.create("node b " + node)
	c.patch("/api/v1/namespaces/default/persistentvolumeclaims/data", `{"metadata": {"annotations": {"volume.kubernetes.io/selected-node": null}}}`)
	c.awaitEvent("db", "FailedScheduling", `provisioning failed for PVC "data"`)
	c.await("db", nominatedTo("b"))
	c.create("pv new spec={storageClassName: fast, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, claimRef: {namespace: default, name: data}, csi: {driver: disks.example.com, volumeHandle: new}}")
	c.await("db", on("b"))
}

func TestADeviceGoesFromPodToPod(t *testing.T) {
	c := start(t)
	c.create("node n{1..2} " + node + `
deviceclass gpu spec.extendedResourceName=example.com/gpu
resourceslice gpus spec={driver: gpus.example.com, nodeName: n2, pool: {name: n2, resourceSliceCount: 1}, devices: [{name: only}]}
resourceclaimtemplate gpu spec.spec.devices.requests=[{name: gpu, exactly: {deviceClassName: gpu}}]
pod first spec.resourceClaims=[{name: gpu, resourceClaimTemplateName: gpu}]`)
	c.await("first", on("n2"))
	c.create("pod second spec.containers.0.resources.limits={example.com/gpu: 1}")
	c.await("second", refused("cannot allocate all claims"))
	c.patch("/api/v1/namespaces/default/pods/first/status", `{"status": {"phase": "Succeeded"}}`)
	second := c.await("second", on("n2"))
	claims := c.Client.ResourceV1().ResourceClaims("default")
	claim, err := claims.Get(t.Context(), second.Status.ExtendedResourceClaimStatus.ResourceClaimName, metav1.GetOptions{})
	if c.check(err); !slices.Contains(claim.Finalizers, resourcev1.Finalizer) || claim.Status.ReservedFor[0].UID != second.UID {
		t.Errorf("the claim is not held for the pod: %+v", claim)
	}

	c.create("devicetaintrule drain spec={deviceSelector: {device: only}, taint: {key: example.com/drain, effect: NoExecute}}")
	c.await("second", func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
	c.remove("second")
	servertest.Eventually(t, func() error {
		if left, err := claims.List(t.Context(), metav1.ListOptions{}); err != nil || len(left.Items) > 0 {
			return fmt.Errorf("claims are left: %+v, %w", left, err)
		}
		return nil
	})
}

func TestAPodWaitsForItsDeviceToBeConnected(t *testing.T) {
	c := start(t)
	c.create("node a " + node + `
deviceclass gpu
resourceslice fabric spec={driver: gpus.example.com, allNodes: true, pool: {name: fabric, resourceSliceCount: 1}}
  spec.devices=[{name: far, bindsToNode: true, bindingConditions: [Connected], bindingFailureConditions: [Broken]}]
resourceclaim gpu spec.devices.requests=[{name: gpu, exactly: {deviceClassName: gpu}}]
pod train-{1..3} spec.resourceClaims=[{name: gpu, resourceClaimName: gpu}]`)
	for i := range 3 {
		c.await(fmt.Sprint("train-", i+1), nominatedTo("a"))
	}
	c.patch("/apis/resource.k8s.io/v1/namespaces/default/resourceclaims/gpu/status", `{"status": {"devices": [{"driver": "gpus.example.com", "pool": "fabric",
		"device": "far", "conditions": [{"type": "Connected", "status": "True", "reason": "Done", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"}]}]}}`)
	for i := range 3 {
		c.await(fmt.Sprint("train-", i+1), on("a"))
	}
}

// The test plays the driver and the nodes' agents.
func TestAVolumeFollowsItsPodOnceItIsUnmounted(t *testing.T) {
	c := start(t)
	const pod, volume = " spec.volumes=[{name: v, persistentVolumeClaim: {claimName: data}}]", "kubernetes.io/csi/disks.example.com^disk"
	attachedTo := func(node string) (name string) {
		servertest.Eventually(t, func() error {
			list, err := c.Client.StorageV1().VolumeAttachments().List(t.Context(), metav1.ListOptions{})
			if c.check(err); len(list.Items) != 1 || list.Items[0].Spec.NodeName != node {
				return fmt.Errorf("want one attachment, to %s; got %+v", node, list.Items)
			}
			name = list.Items[0].Name
			return nil
		})
		return name
	}
	c.create("node n{1..2} labels={host: n$i} " + node + ` annotations={volumes.kubernetes.io/controller-managed-attach-detach: "true"}
pv disk spec={accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, csi: {driver: disks.example.com, volumeHandle: disk}}
pvc data spec={accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
pod first spec.nodeSelector={host: n1}` + pod)
	c.patch("/apis/storage.k8s.io/v1/volumeattachments/"+attachedTo("n1")+"/status", `{"status": {"attached": true}}`)
	c.awaitEvent("first", "SuccessfulAttachVolume", "disk")
	c.patch("/api/v1/nodes/n1/status", `{"status": {"volumesInUse": ["`+volume+`"]}}`)
	c.remove("first")
	c.create("pod second spec.nodeSelector={host: n2}" + pod)
	c.awaitEvent("second", "FailedAttachVolume", "Multi-Attach")
	attachedTo("n1")
	c.patch("/api/v1/nodes/n1/status", `{"status": {"volumesInUse": null}}`)
	attachedTo("n2")
}
