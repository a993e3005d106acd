//go:build linux

package agent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/fsnotify/fsnotify"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"proa.dev/proa/internal/node/agent/lifecycle"
	"proa.dev/proa/internal/node/wake"
)

// A static pod comes from a file on the node, and runs whether or not the API server does. The cluster sees it
// through a mirror: a copy in the API that takes its status, and whose changes have no effect.

func isMirror(pod *corev1.Pod) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return mirror
}

// ownerUID returns the UID of the worker that a record belongs to.
func ownerUID(record *corev1.Pod) types.UID {
	if isMirror(record) {
		return staticPrefix + types.UID(record.Annotations[corev1.MirrorPodAnnotationKey])
	}
	return record.UID
}

// staticPrefix starts the UID of a static pod, so that no mirror can claim a pod from the API.
const staticPrefix = "static-"

// followStaticPods starts the pods in the manifest folder, and then follows it. It reports whether it could read them all.
func (a *agent) followStaticPods(ctx context.Context) (complete bool) {
	if a.StaticPodDir == "" {
		return true
	}
	watcher, err := fsnotify.NewWatcher()
	if err == nil {
		context.AfterFunc(ctx, func() { _ = watcher.Close() })
		err = errors.Join(os.MkdirAll(a.StaticPodDir, 0o750), watcher.Add(a.StaticPodDir))
	}
	if err != nil {
		a.Log.Error("cannot watch --pod-manifest-path", "error", err)
		return false
	}
	byFile := map[string]*worker{}
	complete = a.syncStaticPods(ctx, byFile)
	a.running.Go(func() {
		for {
			select {
			case <-watcher.Events:
			case <-a.manifestsChanged:
			case err := <-watcher.Errors: // events were lost, and the folder is read whole anyway
				if err != nil {
					a.Log.Debug("the watch of --pod-manifest-path failed", "error", err)
				}
			}
			if !wake.Sleep(ctx, 20*time.Millisecond) { // an editor saves in several steps
				return
			}
			a.syncStaticPods(ctx, byFile)
		}
	})
	return complete
}

// syncStaticPods makes the static pods match the folder. A file that has become invalid keeps its pod as it was.
func (a *agent) syncStaticPods(ctx context.Context, byFile map[string]*worker) (complete bool) {
	entries, err := os.ReadDir(a.StaticPodDir)
	if err != nil {
		a.Log.Error("cannot read --pod-manifest-path", "error", err)
		return false
	}
	complete = true
	wanted := map[string]*corev1.Pod{}
	for _, entry := range entries {
		if file := entry.Name(); !entry.IsDir() && !strings.HasPrefix(file, ".") {
			if wanted[file], err = a.readStaticPod(filepath.Join(a.StaticPodDir, file)); err != nil {
				a.Log.Error("ignoring a pod manifest", "file", file, "error", err)
				complete = false
			}
		}
	}
	maps.DeleteFunc(byFile, func(file string, w *worker) bool {
		pod, exists := wanted[file]
		if exists && (pod == nil || pod.UID == w.ref.UID) && !w.dismissed.Load() {
			return false
		}
		w.post(func() { w.abandon(lifecycle.Grace(w.pod)) })
		<-w.done // the next version may need its ports and files
		return true
	})
	for file, pod := range wanted {
		if pod != nil && byFile[file] == nil && a.worker(pod.UID) == nil && ctx.Err() == nil && !a.shuttingDown.Load() {
			byFile[file] = a.startWorker(ctx, pod, true)
		}
	}
	return complete
}

func (a *agent) readStaticPod(path string) (*corev1.Pod, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	pod := &corev1.Pod{}
	if err := yaml.UnmarshalStrict(text, pod); err != nil {
		return nil, err
	}
	if pod.Kind != "Pod" || len(pod.Spec.Containers) == 0 {
		return nil, errors.New("it must be one Pod, with containers")
	}
	hash := fmt.Sprintf("%.16x", sha256.Sum256(append(text, a.Name...)))
	pod.ObjectMeta = metav1.ObjectMeta{
		Name: pod.Name + "-" + a.Name, Namespace: cmp.Or(pod.Namespace, metav1.NamespaceDefault), UID: staticPrefix + types.UID(hash),
		Labels: pod.Labels, Annotations: pod.Annotations,
	}
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, corev1.MirrorPodAnnotationKey, hash)
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, "kubernetes.io/config.source", "file")
	pod.Spec.NodeName, pod.Status = a.Name, corev1.PodStatus{}
	pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute})
	defaultStaticPod(pod)
	return pod, checkStaticPod(pod)
}

// defaultStaticPod fills in those of the API server's defaults that the agent doesn't assume for an empty field.
func defaultStaticPod(pod *corev1.Pod) {
	for c := range lifecycle.Containers(pod) {
		c.TerminationMessagePath = cmp.Or(c.TerminationMessagePath, corev1.TerminationMessagePathDefault)
		if _, tag, _ := strings.Cut(filepath.Base(c.Image), ":"); c.ImagePullPolicy == "" && (tag == "" || tag == "latest") {
			c.ImagePullPolicy = corev1.PullAlways
		}
		requests := corev1.ResourceList{}
		maps.Copy(requests, c.Resources.Limits)
		maps.Copy(requests, c.Resources.Requests)
		c.Resources.Requests = requests
		for i := range c.Ports {
			c.Ports[i].Protocol = cmp.Or(c.Ports[i].Protocol, corev1.ProtocolTCP)
		}
	}
	for i := range pod.Spec.Volumes {
		if v := &pod.Spec.Volumes[i]; v.VolumeSource == (corev1.VolumeSource{}) {
			v.EmptyDir = &corev1.EmptyDirVolumeSource{}
		}
	}
}

// checkStaticPod checks the names that become paths on the node. The API server checks the rest of the mirror.
func checkStaticPod(pod *corev1.Pod) (err error) {
	check := func(what, name string, faults []string) {
		if len(faults) > 0 {
			err = errors.Join(err, fmt.Errorf("%s %q: %s", what, name, faults[0]))
		}
	}
	check("name", pod.Name, validation.IsDNS1123Subdomain(pod.Name))
	check("namespace", pod.Namespace, validation.IsDNS1123Label(pod.Namespace))
	seen := map[string]bool{}
	for c := range lifecycle.Containers(pod) {
		if check("container", c.Name, validation.IsDNS1123Label(c.Name)); seen[c.Name] {
			check("container", c.Name, []string{"its name is taken"})
		}
		seen[c.Name] = true
	}
	for _, v := range pod.Spec.Volumes {
		check("volume", v.Name, validation.IsDNS1123Label(v.Name))
	}
	return err
}

func (w *worker) createMirror() {
	mirror := w.wanted.DeepCopy()
	var created *corev1.Pod
	w.write("create its mirror", func(ctx context.Context) (err error) {
		node := w.node.Load()
		if node.UID == "" {
			return errors.New("the node is not registered yet")
		}
		mirror.UID = ""
		mirror.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID, Controller: new(true)}}
		created, err = w.Client.CoreV1().Pods(mirror.Namespace).Create(ctx, mirror, metav1.CreateOptions{})
		return err
	}, func() { w.see(created) })
}
