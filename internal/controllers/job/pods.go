package job

import (
	"slices"
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/storage/names"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
)

// indexKey is both an annotation and a label.
const indexKey = batchv1.JobCompletionIndexAnnotation

// keepPods runs as many pods as there is work and room for.
func (r *run) keepPods() []control.Action {
	want := r.wanted()
	if surplus := r.surplus(want); len(surplus) > 0 {
		return r.dismiss(surplus[:min(len(surplus), workload.MaxBurst)])
	}
	occupants := r.active
	if r.awaitsTermination() {
		occupants = workload.Filter(r.pods, func(pod *corev1.Pod) bool { return !workload.Finished(pod) })
	}
	var created []*corev1.Pod
	switch missing := min(want-len(occupants), workload.MaxBurst); {
	case missing <= 0 || r.Spec.BackoffLimitPerIndex == nil && !r.rested():
	case r.indexed():
		created = r.newIndexedPods(missing, occupants)
	default:
		created = slices.Repeat([]*corev1.Pod{r.newPod()}, missing)
	}
	// A pod lacks the finalizer if it was adopted, or if its dismissal was cut short.
	untracked := workload.Filter(r.active, func(pod *corev1.Pod) bool { return !tracked(pod) })
	track := workload.Map(untracked, func(pod *corev1.Pod) control.Action { return control.Update(pod, addFinalizer) })
	return []control.Action{control.Each(track...), workload.CreatePods(r.Job, created)}
}

func (r *run) wanted() int {
	parallelism := int(*r.Spec.Parallelism)
	switch {
	case r.suspended():
		return 0
	case r.Spec.Completions != nil:
		return max(min(parallelism, int(*r.Spec.Completions-r.succeeded)-r.failedIndexes.size()), 0)
	case r.succeeded > 0:
		return len(r.active) // the queue is empty, and the other workers will notice
	}
	return parallelism
}

// surplus returns the active pods that have no work: those of an index that is done or taken, and
// the least useful of any too many.
func (r *run) surplus(want int) (surplus []*corev1.Pod) {
	if !r.indexed() && len(r.active) <= want {
		return nil
	}
	taken, kept := map[int]bool{}, 0
	for _, pod := range slices.Backward(workload.LeastUsefulFirst(r.active, nil, r.v.Now())) {
		if index := r.indexOf(pod); kept == want || r.indexed() && (taken[index] || !r.pending(index)) {
			surplus = append(surplus, pod)
		} else {
			taken[index], kept = true, kept+1
		}
	}
	return surplus
}

// dismiss deletes pods without counting them as failures.
func (r *run) dismiss(pods []*corev1.Pod) []control.Action {
	return []control.Action{release(pods), workload.DeletePods(r.Job, pods)}
}

func (r *run) newPod() *corev1.Pod {
	pod := workload.NewPod(r.Job, &r.Spec.Template)
	addFinalizer(pod)
	return pod
}

func addFinalizer(pod *corev1.Pod) {
	if !tracked(pod) {
		pod.Finalizers = append(pod.Finalizers, batchv1.JobTrackingFinalizer)
	}
}

// newIndexedPods returns pods for the lowest indexes that are waiting for one.
func (r *run) newIndexedPods(most int, occupants []*corev1.Pod) (pods []*corev1.Pod) {
	taken := slices.Concat(r.completedIndexes, r.failedIndexes)
	slices.SortFunc(taken, func(a, b span) int { return a.first - b.first })
	occupied, lastTries := map[int]bool{}, r.lastTries()
	for _, pod := range occupants {
		occupied[r.indexOf(pod)] = true
	}
	for index := range taken.gaps(int(*r.Spec.Completions)) {
		if len(pods) == most {
			break
		}
		if tries, rested := r.nextTry(lastTries[index]); !occupied[index] && rested {
			pods = append(pods, r.newIndexedPod(index, tries))
		}
	}
	return pods
}

func (r *run) newIndexedPod(index int, before tries) *corev1.Pod {
	pod, number := r.newPod(), strconv.Itoa(index)
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, indexKey, number)
	metav1.SetMetaDataLabel(&pod.ObjectMeta, indexKey, number)
	if r.Spec.BackoffLimitPerIndex != nil {
		before.annotate(pod)
	}
	suffix := "-" + number + "-"
	pod.GenerateName = r.Name[:min(len(r.Name), names.MaxGeneratedNameLength-len(suffix))] + suffix
	pod.Spec.Hostname = r.Name + "-" + number
	pod.Spec.InitContainers = workload.Map(pod.Spec.InitContainers, withIndexVariable)
	pod.Spec.Containers = workload.Map(pod.Spec.Containers, withIndexVariable)
	return pod
}

func withIndexVariable(c corev1.Container) corev1.Container {
	const name = "JOB_COMPLETION_INDEX"
	if !slices.ContainsFunc(c.Env, func(v corev1.EnvVar) bool { return v.Name == name }) {
		source := &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.labels['" + indexKey + "']"}}
		c.Env = append(slices.Clip(c.Env), corev1.EnvVar{Name: name, ValueFrom: source})
	}
	return c
}

// indexOf returns -1 for a pod with no index, or with one that the Job no longer has.
func (r *run) indexOf(pod *corev1.Pod) int {
	if !r.indexed() {
		return -1
	}
	index, err := strconv.Atoi(pod.Annotations[indexKey])
	if err != nil || index < 0 || index >= int(*r.Spec.Completions) {
		return -1
	}
	return index
}

func (r *run) pending(index int) bool {
	return index >= 0 && !r.completedIndexes.has(index) && !r.failedIndexes.has(index)
}
