package proatest_test

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"proa.dev/proa/proatest"
)

func TestDeploymentRollsOutAndIsCollected(t *testing.T) {
	for i := range 3 { // the same names in each, since the clusters share nothing
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Parallel()
			client := proatest.Start(t, proatest.Nodes(2)).Client
			deployments, labels := client.AppsV1().Deployments("default"), map[string]string{"app": "web"}
			web := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: appsv1.DeploymentSpec{
				Replicas: new(int32(4)), Selector: &metav1.LabelSelector{MatchLabels: labels},
				Template: corev1.PodTemplateSpec{
					ObjectMeta: metav1.ObjectMeta{Labels: labels},
					Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "web", Image: "web"}}},
				},
			}}
			if _, err := deployments.Create(t.Context(), web, metav1.CreateOptions{}); err != nil {
				t.Fatal(err)
			}
			proatest.Eventually(t, func() error {
				got, err := deployments.Get(t.Context(), "web", metav1.GetOptions{})
				if err == nil && got.Status.AvailableReplicas != 4 {
					err = fmt.Errorf("the status is %+v", got.Status)
				}
				return err
			})
			if err := deployments.Delete(t.Context(), "web", metav1.DeleteOptions{}); err != nil {
				t.Fatal(err)
			}
			proatest.Eventually(t, func() error {
				pods, err := client.CoreV1().Pods("default").List(t.Context(), metav1.ListOptions{})
				if err == nil && len(pods.Items) > 0 {
					err = fmt.Errorf("%d pods are left", len(pods.Items))
				}
				return err
			})
		})
	}
}

func TestFlagsAndUsers(t *testing.T) {
	t.Parallel()
	cluster := proatest.Start(t, proatest.Flags("--service-cluster-ip-range=10.9.0.0/24"))
	service, err := cluster.Client.CoreV1().Services("default").Get(t.Context(), "kubernetes", metav1.GetOptions{})
	if err != nil || service.Spec.ClusterIP != "10.9.0.1" {
		t.Errorf("the API's Service is %v, %v", service, err)
	}
	_, err = kubernetes.NewForConfigOrDie(cluster.As(t, "jo")).CoreV1().Pods("default").List(t.Context(), metav1.ListOptions{})
	if !apierrors.IsForbidden(err) {
		t.Errorf("a user with no role got %v", err)
	}
}

// BenchmarkStart times Start alone. The CPU figure also holds the work that follows it, and the shutdown.
func BenchmarkStart(b *testing.B) {
	for _, nodes := range []int{0, 3} {
		b.Run(fmt.Sprint("nodes=", nodes), func(b *testing.B) {
			b.ReportAllocs()
			before := cpuTime(b)
			for b.Loop() {
				round := &scope{TB: b}
				proatest.Start(round, proatest.Nodes(nodes))
				b.StopTimer()
				for _, cleanup := range slices.Backward(round.cleanups) {
					cleanup()
				}
				b.StartTimer()
			}
			b.ReportMetric((cpuTime(b)-before).Seconds()*1000/float64(b.N), "cpu-ms/op")
		})
	}
}

// A scope holds the clean-ups of one round, so that a cluster does not run on into the next.
type scope struct {
	testing.TB
	cleanups []func()
}

func (s *scope) Cleanup(f func()) { s.cleanups = append(s.cleanups, f) }

func cpuTime(t testing.TB) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		t.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
