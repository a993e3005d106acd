package federation_test

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// There is a test here for each row of the safety table in docs/federation.md, and in restart_test.go for the last.

const placed = `{.conditions[?(@.type=="Placed")].reason}`

func TestDeletingAnObjectDeletesOrReleasesItsCopies(t *testing.T) {
	w := federate(t, "a", "b")
	for _, name := range []string{"x", "orphan"} {
		w.hub.apply("ConfigMap/"+name, "data: {a: b}")
		w.awaitSplit("configmap/"+name, "a:Applied b:Applied")
	}
	w.hub.delete("configmap/x")
	w.hub.await("configmap/x", uid, gone)
	w.hub.delete("configmap/orphan", metav1.DeletePropagationOrphan)
	w.hub.await("configmap/orphan", uid, gone)
	for _, member := range w.in {
		member.expect("configmap/x", uid, gone)
		member.expect("configmap/orphan", "{.data.a}"+marked, "b")
	}
	w.hub.await(assignment("configmap/x"), uid, gone)
	w.hub.await(assignment("configmap/orphan"), uid, gone)
}

func TestATombstoneFinishesADeletionCheckingUIDs(t *testing.T) {
	w := federate(t, "a", "b")
	b := w.in["b"]
	for _, name := range []string{"x", "replaced", "reborn"} {
		w.hub.apply("ConfigMap/"+name, "data: {life: first}")
		w.awaitSplit("configmap/"+name, "a:Applied b:Applied")
	}
	w.cut("b")
	for _, name := range []string{"x", "replaced", "reborn"} {
		w.hub.delete("configmap/" + name)
		w.hub.await("configmap/"+name, uid, gone)
		w.awaitSplit("configmap/"+name, "b:Deleting")
	}
	w.hub.apply("ConfigMap/reborn", "data: {life: second}")
	marks := b.get("configmap/replaced", "labels: {.metadata.labels}, annotations: {.metadata.annotations}")
	b.delete("configmap/replaced")
	b.apply("ConfigMap/replaced", "metadata: {%s}, data: {life: local}", marks)

	w.Restart(t)
	w.Members["b"].Restore()
	w.hub.await(assignment("configmap/x"), uid, gone)
	w.hub.await(assignment("configmap/replaced"), uid, gone)
	b.expect("configmap/x", uid, gone)
	b.expect("configmap/replaced", "{.data.life}", "local")
	b.await("configmap/reborn", "{.data.life}", "second")
}

func TestUnjoiningDeletesNothing(t *testing.T) {
	w := federate(t, "a", "b")
	w.hub.apply("Placement//p", "spec: {clusters: [{name: b}, {weight: 0}]}")
	w.deploy("Deployment/web", "", 4, "one", "")
	w.hub.apply("StatefulSet/db", statefulSet, placedBy("p"), 2)
	w.awaitSplit("deployment/web", "a=2:Applied b=2:Applied")
	w.awaitSplit("statefulset/db", "b=2:Applied")
	w.hub.delete("cluster//b")
	w.awaitSplit("deployment/web", "a=4:Applied")
	w.awaitSplit("statefulset/db", "b=2:Unreachable")
	w.hub.delete("deployment/web")
	w.hub.await(assignment("deployment/web"), uid, gone)
	w.in["b"].expect("deployment/web", "{.spec.replicas}", "2")
	w.in["a"].expect("statefulset/db", uid, gone)
}

func TestAMissingOrEmptyPlacementFreezesTheSplitAndOverrides(t *testing.T) {
	w := federate(t, "a", "b", "c")
	w.deploy("Deployment/web", "p", 4, "one", "")
	w.hub.await(assignment("deployment/web"), placed+"{.clusters}", "PlacementMissing")
	w.hub.apply("Placement//p", `spec: {clusters: [{name: a, weight: 3}, {name: b}],
		overrides: [{target: {kind: Service}, patch: {}}, {clusters: {matchLabels: {site: b}}, patch: {spec: {minReadySeconds: 7}}}]}`)
	w.awaitSplit("deployment/web", "a=3:Applied b=1:Applied")
	w.heal("a", "b")

	w.hub.apply("Placement//p", "spec: {clusters: [{name: nowhere}]}")
	w.hub.await(assignment("deployment/web"), placed, "NoMatch")
	w.hub.delete("placement//p")
	w.hub.await(assignment("deployment/web"), placed, "PlacementMissing")
	w.awaitEvent("web", "PlacementMissing")
	w.Restart(t)
	w.deploy("Deployment/web", "p", 4, "two", "")
	const frozen = "{.spec.replicas} {.spec.minReadySeconds} " + image
	w.in["a"].await("deployment/web", frozen, "3  two")
	w.in["b"].await("deployment/web", frozen, "1 7 two")
	w.deploy("Deployment/web", "p", 8, "two", "")
	w.awaitSplit("deployment/web", "a=6:Applied b=2:Applied")
}

func TestNewReplicasAreReadyBeforeTheOldGo(t *testing.T) {
	w := federate(t, "a", "b", "c")
	w.hub.apply("Placement//p", "spec: {clusters: [{name: a}]}")
	w.hub.apply("Service/web", "metadata: {labels: {%s}}, spec: {ports: [{port: 80}]}", placedBy("p"))
	w.deploy("Deployment/web", "p", 4, "one", "")
	w.awaitSplit("deployment/web", "a=4:Applied")
	w.awaitSplit("service/web", "a:Applied")
	w.heal("a")

	w.hub.apply("Placement//p", "spec: {clusters: [{name: b}, {name: c}]}")
	w.awaitSplit("deployment/web", "a=4:Leaving b=2:Applied c=2:Applied")
	w.heal("b")
	w.in["a"].await("deployment/web", "{.spec.replicas}", "2")
	w.awaitSplit("service/web", "a:Leaving b:Applied c:Applied")
	w.heal("c")
	w.awaitSplit("service/web", "b:Applied c:Applied")
	w.in["a"].expect("deployment/web", uid, gone)
	w.in["a"].expect("service/web", uid, gone)

	w.hub.patch("cluster//b", "spec: {state: Draining}")
	w.awaitSplit("deployment/web", "b=2:Leaving c=4:Applied")
	w.heal("c")
	w.awaitSplit("service/web", "c:Applied")
	w.in["b"].expect("deployment/web", uid, gone)

	w.hub.patch("cluster//c", "spec: {state: Draining}") // there is nowhere left to go
	w.awaitSplit("deployment/web", "c=4:Leaving")
	w.awaitSplit("service/web", "c:Leaving")
}

func TestARelabelledMemberKeepsItsCopiesUntilDrained(t *testing.T) {
	w := federate(t, "a", "b")
	w.hub.apply("Placement//p", "spec: {clusters: [{selector: {matchExpressions: [{key: site, operator: In, values: [a, b]}]}}]}")
	w.deploy("Deployment/web", "p", 4, "one", "")
	w.awaitSplit("deployment/web", "a=2:Applied b=2:Applied")
	w.heal("a", "b")
	w.hub.patch("cluster//b", "metadata: {labels: {site: typo}}")
	w.awaitSplit("deployment/web", "a=2:Applied b=2:Misplaced")
	w.hub.patch("placement//p", "spec: {failoverAfter: 1h}")
	w.deploy("Deployment/web", "p", 5, "one", "")
	w.awaitSplit("deployment/web", "a=3:Applied b=2:Misplaced")
	w.hub.patch("cluster//b", "spec: {state: Draining}")
	w.awaitSplit("deployment/web", "a=5:Applied b=2:Leaving")
	w.heal("a")
	w.in["b"].await("deployment/web", uid, gone)
}

func TestFailoverAndReturn(t *testing.T) {
	w := federate(t, "a", "b")
	w.hub.apply("Placement//p", "spec: {failoverAfter: Never}")
	w.deploy("Deployment/web", "p", 4, "one", "")
	w.awaitSplit("deployment/web", "a=2:Applied b=2:Applied")
	first := w.in["b"].get("deployment/web", uid)
	w.cut("b")
	w.settle("a")
	w.awaitSplit("deployment/web", "a=2:Applied b=2:Unreachable")

	w.hub.patch("placement//p", "spec: {failoverAfter: 200ms}")
	w.awaitSplit("deployment/web", "a=4:Applied b=2:Unreachable")
	w.awaitEvent("web", "FailedOver")
	w.heal("a")
	w.hub.await("deployment/web", "{.status.readyReplicas}/{.status.observedGeneration}", "4/1")

	w.Members["b"].Restore()
	w.awaitSplit("deployment/web", "a=4:Applied b=2:Applied")
	w.heal("b")
	w.awaitSplit("deployment/web", "a=2:Applied b=2:Applied")
	w.in["b"].expect("deployment/web", uid, first)
}

func TestAHubThatHasLostMostMembersSuspectsItself(t *testing.T) {
	w := federate(t, "a", "b", "c")
	w.hub.apply("Placement//p", "")
	w.deploy("Deployment/web", "p", 6, "one", "")
	w.awaitSplit("deployment/web", "a=2:Applied b=2:Applied c=2:Applied")
	w.cut("b", "c")
	w.hub.patch("placement//p", "spec: {failoverAfter: 1ms}")
	w.settle("a")
	w.awaitSplit("deployment/web", "a=2:Applied b=2:Unreachable c=2:Unreachable")
	w.Members["b"].Restore()
	w.awaitSplit("deployment/web", "a=3:Applied b=3:Applied c=2:Unreachable")
}

const statefulSet = `metadata: {labels: {%s}}, spec: {replicas: %d, selector: {matchLabels: {app: db}},
	template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: one}]}}}`

func TestWorkloadsWithStateAreNeverMovedOrDoubled(t *testing.T) {
	w := federate(t, "a", "b")
	w.hub.apply("Placement//p", "spec: {failoverAfter: 1ms, clusters: [{name: a}, {name: b, weight: 0}]}")
	w.hub.apply("StatefulSet/db", statefulSet, placedBy("p"), 2)
	w.hub.apply("Job/once", "metadata: {labels: {%s}}, spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: one}]}}}", placedBy("p"))
	w.deploy("Deployment/claim", "p", 2, "one", "volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]")
	w.deploy("Deployment/recreate", "p", 2, "one", "")
	w.awaitSplit("deployment/recreate", "a=2:Applied b=0:Applied")
	w.hub.patch("deployment/recreate", "spec: {strategy: {type: Recreate, rollingUpdate: null}}")
	w.deploy("Deployment/web", "p", 2, "one", "")
	each := func(state string) {
		t.Helper()
		w.awaitSplit("statefulset/db", "a=2:"+state)
		w.awaitSplit("job/once", "a:"+state)
		w.awaitSplit("deployment/claim", "a=2:"+state+" b=0:Applied")
		w.awaitSplit("deployment/recreate", "a=2:"+state+" b=0:Applied")
	}
	each("Applied")
	w.cut("a")
	w.awaitSplit("deployment/web", "a=2:Unreachable b=2:Applied")
	each("Unreachable")
	for _, replicas := range []string{"0", "2"} { // a has heard of neither
		for _, object := range []string{"statefulset/db", "deployment/claim"} {
			w.hub.patch(object, "spec: {replicas: "+replicas+"}", "scale")
			w.hub.await(assignment(object), "{.total}", strings.Trim(replicas, "0"))
		}
	}
	each("Unreachable")
	w.Members["a"].Restore()
	w.hub.patch("cluster//a", "spec: {state: Draining}")
	each("Misplaced")

	w.in["a"].delete("job/once") // as ttlSecondsAfterFinished would
	w.hub.awaitWords(assignment("job/once"), "{.clusters[0].reason}", "not run again")
	w.hub.apply("StatefulSet/db", statefulSet, placedBy("p"), 0)
	w.awaitSplit("statefulset/db", "b=0:Applied")
	w.in["a"].expect("job/once", uid, gone)
}

func TestATakenNameIsLeftAloneUntilAdopted(t *testing.T) {
	w := federate(t, "a", "b")
	b := w.in["b"]
	const whole = "{.metadata.uid} {.metadata.resourceVersion} {.data}"
	for _, name := range []string{"x", "y"} {
		b.apply("ConfigMap/"+name, "data: {from: member}")
		before := b.get("configmap/"+name, whole)
		w.hub.apply("ConfigMap/"+name, "data: {from: hub}")
		w.awaitSplit("configmap/"+name, "a:Applied b:Conflict")
		b.expect("configmap/"+name, whole, before)
	}
	w.awaitEvent("x", "Conflict")
	w.hub.delete("configmap/y")
	w.hub.await(assignment("configmap/y"), uid, gone)
	b.expect("configmap/y", "{.data.from}", "member")

	first := b.get("configmap/x", uid)
	w.hub.patch("configmap/x", "metadata: {annotations: {proa.dev/adopt: 'c,b'}}")
	w.awaitSplit("configmap/x", "a:Applied b:Applied")
	b.expect("configmap/x", uid+" {.data.from}", first+" hub")
	w.hub.delete("configmap/x")
	b.await("configmap/x", uid, gone)
}

func TestAMembersNamespaceGoesOnlyIfProaMadeItAndItIsEmpty(t *testing.T) {
	w := federate(t, "bare", "own", "used")
	const shop, terminating = "namespace//shop", "{.metadata.deletionTimestamp}"
	w.in["own"].apply("Namespace//shop", "")
	w.hub.apply("Namespace//shop", "")
	w.hub.apply("Service/shop/web", "spec: {selector: {app: web}, ports: [{port: 80}]}")
	w.awaitSplit("service/shop/web", "bare:Applied own:Applied used:Applied")
	w.in["used"].apply("ConfigMap/shop/local", "")
	w.hub.delete(shop)
	w.hub.await(shop, uid, gone)
	w.hub.await(assignment(shop), uid, gone)
	w.in["bare"].await(shop, uid, gone)
	for _, name := range []string{"own", "used"} {
		w.in[name].expect("service/shop/web", uid, gone)
		w.in[name].expect(shop, terminating+marked, "")
	}

	w.hub.apply("Namespace//shop", "")
	w.hub.apply("ConfigMap/shop/again", "")
	w.awaitSplit("configmap/shop/again", "bare:Applied own:Applied used:Applied")
}

func TestClaimsVolumesAndDefinitionsAreReleased(t *testing.T) {
	w := federate(t, "a")
	a := w.in["a"]
	const claim = "spec: {accessModes: [ReadWriteOnce], storageClassName: none, resources: {requests: {storage: 1Gi}}}"
	w.hub.apply("Placement//p", "")
	w.hub.apply("PersistentVolumeClaim/kept", claim)
	w.hub.apply("PersistentVolumeClaim/cascading", "metadata: {annotations: {proa.dev/cascade: 'true'}}, "+claim)
	w.hub.apply("PersistentVolume//kept", "metadata: {labels: {%s}}, spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, csi: {driver: d, volumeHandle: h}}", placedBy("p"))
	w.defineWidgets(w.hub, "labels: {"+placedBy("p")+"}")
	w.hub.apply("Widget/kept", "spec: {colour: red}")
	released := []string{"persistentvolumeclaim/kept", "persistentvolume//kept", "customresourcedefinition//widgets.example.com", "widget/kept"}
	for _, object := range append(released[:4:4], "persistentvolumeclaim/cascading") {
		w.awaitSplit(object, "a:Applied")
	}
	for _, object := range append(released[:3:3], "persistentvolumeclaim/cascading") {
		w.hub.delete(object)
	}
	a.await("persistentvolumeclaim/cascading", uid, gone)
	for _, object := range released {
		w.hub.await(assignment(object), uid, gone)
		a.expect(object, "{.metadata.deletionTimestamp}"+marked, "")
	}
}
