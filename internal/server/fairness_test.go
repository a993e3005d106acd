package server_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"

	"proa.dev/proa/internal/server/servertest"
)

// stall starts a write that takes a seat, or waits for one, and does not end until its body is closed.
func (c caller) stall(running *sync.WaitGroup) io.Closer {
	body, sender := io.Pipe()
	r := must(http.NewRequestWithContext(context.Background(), http.MethodPost, c.url+"/api/v1/namespaces/default/configmaps", body))
	running.Go(func() {
		if response, err := c.client.Do(r); err == nil {
			response.Body.Close()
		}
	})
	return sender
}

func TestAFloodDelaysOnlyItsOwnLevel(t *testing.T) {
	t.Parallel()
	c := servertest.Start(t)
	admin, flooder := callerOf(t, c.Config), userCalled(t, c, "flooder", "proa:cluster-admins")
	metric := func(name string, want int) {
		t.Helper()
		servertest.Eventually(t, func() error {
			if line := fmt.Sprintf("apiserver_flowcontrol_%s{priority_level=\"small\"} %d\n", name, want); !strings.Contains(admin.do("GET /metrics").body, line) {
				return fmt.Errorf("no metric %q", line)
			}
			return nil
		})
	}
	dangling := func(want flowcontrolv1.ConditionStatus) {
		servertest.Eventually(t, func() error {
			if got := decoded[flowcontrolv1.FlowSchema](admin.do("GET ~flow/flowschemas/flood")).Status.Conditions; len(got) != 1 || got[0].Status != want {
				return fmt.Errorf("the conditions are %v", got)
			}
			return nil
		})
	}
	admin.gets(`201 POST ~flow/flowschemas {metadata: {name: flood}, spec: {matchingPrecedence: 500, priorityLevelConfiguration: {name: small}, rules: [{subjects: [{kind: User, user: {name: flooder}}], resourceRules: [{verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"]}]}]}}`)
	dangling(flowcontrolv1.ConditionTrue)
	admin.gets("201 POST ~flow/prioritylevelconfigurations {metadata: {name: small}, spec: {type: Limited, limited: {nominalConcurrencyShares: 1, borrowingLimitPercent: 0, limitResponse: {type: Queue, queuing: {queues: 1, handSize: 1, queueLengthLimit: 2}}}}}")
	dangling(flowcontrolv1.ConditionFalse)
	metric("nominal_limit_seats", 3)
	for range 4 { // more than there are seats
		defer must(flooder.client.Get(c.URL() + "/api/v1/namespaces/default/configmaps?watch=true")).Body.Close()
	}
	metric("current_executing_seats", 0)

	var running sync.WaitGroup
	var stalled []io.Closer
	for range 5 {
		stalled = append(stalled, flooder.stall(&running))
	}
	metric("current_inqueue_requests", 2)
	refused := flooder.do("GET ~default/pods")
	same(t, "429 1 "+uidOf(admin, "~flow/prioritylevelconfigurations/small"),
		fmt.Sprint(refused.code, " ", refused.header.Get("Retry-After"), " ", refused.header.Get(flowcontrolv1.ResponseHeaderMatchedPriorityLevelConfigurationUID)))
	admin.gets("200 GET ~default/pods")
	userCalled(t, c, "flooder", "system:masters").gets("200 GET ~default/pods")
	for _, body := range stalled {
		check(t, body.Close())
	}
	running.Wait()
	metric("current_executing_seats", 0)
	flooder.gets("200 GET ~default/pods")
}
