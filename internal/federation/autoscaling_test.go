package federation_test

import (
	"fmt"
	"testing"
	"time"
)

const (
	scaler = "horizontalpodautoscaler/web"
	bounds = "{.spec.minReplicas}-{.spec.maxReplicas}"
	asked  = "{.spec.replicas}"
)

// autoscale deploys web with one replica, and then gives it an autoscaler for up to 10.
func (w *world) autoscale() {
	w.t.Helper()
	w.deploy("Deployment/web", "", 1, "one", "")
	w.in["a"].arrival("deployment/web")
	w.in["b"].arrival("deployment/web")
	w.hub.apply("HorizontalPodAutoscaler/web", "spec: {minReplicas: 2, maxReplicas: 10, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}")
	w.in["a"].await(scaler, bounds, "1-5")
	w.in["b"].await(scaler, bounds, "1-5")
	w.hub.await("deployment/web", asked, "2") // the member that had none has been started
}

// scale does what a member's autoscaler does.
func (w *world) scale(member string, replicas int, limited string, ago time.Duration) {
	w.t.Helper()
	w.in[member].patch("deployment/web", fmt.Sprintf("spec: {replicas: %d}", replicas), "scale")
	w.in[member].patch(scaler, fmt.Sprintf(`status: {currentReplicas: %d, desiredReplicas: %[1]d, lastScaleTime: %q,
		conditions: [{type: ScalingLimited, status: "True", reason: %s}]}`, replicas, time.Now().Add(-ago).UTC().Format(time.RFC3339), limited), "status")
}

func TestABusyMemberBorrowsMaximumOnceItsDonorIsLowered(t *testing.T) {
	w := federate(t, "a", "b")
	w.autoscale()
	w.scale("a", 5, "TooManyReplicas", time.Hour)
	w.scale("b", 1, "TooFewReplicas", 0)
	w.hub.await(scaler, "{.status.currentReplicas}", "6")
	w.in["b"].expect(scaler, bounds, "1-5") // it has only just scaled

	w.hub.patch("cluster//b", "spec: {state: Paused}")
	w.scale("b", 1, "TooFewReplicas", time.Hour)
	w.settle("a")
	w.in["a"].expect(scaler, bounds, "1-5")

	w.hub.patch("cluster//b", "spec: {state: Active}")
	w.in["a"].await(scaler, bounds, "1-9")
	w.in["b"].expect(scaler, bounds, "1-1")
}

func TestTheHubsReplicasFollowItsAutoscalers(t *testing.T) {
	w := federate(t, "a", "b")
	w.autoscale()
	w.hub.patch("deployment/web", "spec: {replicas: 0}", "scale")
	w.in["a"].await("deployment/web", asked, "0")
	w.in["b"].await("deployment/web", asked, "0")
	w.hub.patch("deployment/web", "spec: {replicas: 7}", "scale")
	w.hub.await("deployment/web", asked, "2")

	w.scale("a", 5, "TooManyReplicas", 0)
	w.heal("a", "b")
	w.hub.await("deployment/web", "{.status.readyReplicas}/{.spec.replicas}", "6/6")

	// Without the autoscaler the total stays, and the declared split returns with no gap.
	w.hub.delete(scaler)
	w.awaitSplit("deployment/web", "a=5:Applied b=3:Applied")
	w.heal("b")
	w.awaitSplit("deployment/web", "a=3:Applied b=3:Applied")
}
