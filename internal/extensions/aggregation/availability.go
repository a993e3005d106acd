package aggregation

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"time"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/kube-aggregator/pkg/apis/apiregistration/v1/helper"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/extensions/services"
	"proa.dev/proa/internal/kinds/apiregistration"
	"proa.dev/proa/internal/store"
)

// No event tells when another server starts, hangs or gains a resource, so this alone is asked on a period.
const (
	checkPeriod  = 30 * time.Second
	firstRetry   = 250 * time.Millisecond
	slowestRetry = 10 * time.Second
	checkTimeout = 5 * time.Second
	checkTries   = 3 // one dead replica, or one lost packet, is not an outage
)

// A finding is the outcome of a check.
type finding struct {
	failure   *services.Unreachable // nil if the server answered, or has yet to be asked
	discovery apidiscoveryv2.APIVersionDiscovery
	documents string // changes with its OpenAPI documents; empty unless it answered
}

// follow checks the server when its Service or endpoints change, and on a period, until ctx ends.
func (r *remote) follow(ctx context.Context) {
	defer r.transport.CloseIdleConnections()
	s, target := r.registry.Store, r.service.Spec.Service
	schema := s.Snapshot().Schema()
	for retry := firstRetry; ctx.Err() == nil; {
		_, service := s.ListAndWatch(store.Query{Resource: store.ResourceOf[*corev1.Service](schema), Namespace: target.Namespace, Name: target.Name})
		view, endpointSlices := s.ListAndWatch(store.Query{
			Resource: store.ResourceOf[*discoveryv1.EndpointSlice](schema), Namespace: target.Namespace, Term: store.Label(discoveryv1.LabelServiceName, target.Name),
		})
		found, wait := r.check(ctx, view), checkPeriod
		if err := r.publish(ctx, found); err != nil || found.failure != nil {
			wait, retry = retry, min(2*retry, slowestRetry)
		} else {
			retry = firstRetry
		}
		select {
		case <-service.Ready():
			retry = firstRetry
		case <-endpointSlices.Ready():
			retry = firstRetry
		case <-time.After(wait):
		case <-ctx.Done():
		}
		service.Stop()
		endpointSlices.Stop()
	}
}

// check asks for the group version's own discovery document, which servers of every age have.
func (r *remote) check(ctx context.Context, view *store.Snapshot) *finding {
	found := &finding{discovery: r.found.Load().discovery}
	found.discovery.Freshness = apidiscoveryv2.DiscoveryFreshnessStale
	target := r.service.Spec.Service
	addresses, err := services.Addresses(view, target.Namespace, target.Name, *target.Port)
	if errors.As(err, &found.failure) {
		return found
	}
	var body []byte
	var address string
	for try := range checkTries {
		address = addresses[try%len(addresses)]
		if body, err = r.send(ctx, self(), http.MethodGet, address+"/apis/"+r.groupVersion.String(), checkTimeout); err == nil {
			break
		}
	}
	if err != nil {
		found.failure = &services.Unreachable{Reason: "FailedDiscoveryCheck", Message: "failing or missing response: " + err.Error()}
		return found
	}
	var list metav1.APIResourceList
	if json.Unmarshal(body, &list) == nil {
		if resources, err := endpoints.ConvertGroupVersionIntoToDiscovery(list.APIResources); err == nil {
			found.discovery.Resources, found.discovery.Freshness = resources, apidiscoveryv2.DiscoveryFreshnessCurrent
		}
	}
	// The index has a hash of each document. A server with none is taken to change only with its pods.
	index, err := r.send(ctx, self(), http.MethodGet, address+"/openapi/v3", checkTimeout)
	if err != nil {
		index = fmt.Append(nil, addresses)
	}
	found.documents = fmt.Sprintf("%x", sha256.Sum256(fmt.Append(append(body, index...), r.service.UID)))
	return found
}

// publish acts on a finding before it writes the condition, so that a client who sees Available is served.
func (r *remote) publish(ctx context.Context, found *finding) error {
	if ctx.Err() != nil {
		return ctx.Err() // the check was cut short, and proves nothing
	}
	if last := r.found.Swap(found); !reflect.DeepEqual(last.discovery, found.discovery) {
		r.findings.Add(1)
	}
	condition := apiregistrationv1.APIServiceCondition{
		Type: apiregistrationv1.Available, Status: apiregistrationv1.ConditionTrue, Reason: "Passed", Message: "all checks passed", LastTransitionTime: metav1.Now(),
	}
	if found.failure != nil {
		condition.Status, condition.Reason, condition.Message = apiregistrationv1.ConditionFalse, found.failure.Reason, found.failure.Message
	}
	view := r.registry.Store.Snapshot()
	s := store.Get[*apiregistration.APIService](view, "", r.service.Name)
	if s == nil || r.remotes.Get(view)[r.groupVersion] != r {
		return nil
	}
	client := control.Client{Registry: r.registry, Manager: "kube-apiserver", User: &user.DefaultInfo{Name: user.APIServerUser, Groups: []string{user.SystemPrivilegedGroup}}}
	err := client.Do(ctx, control.UpdateStatus(s, func(s *apiregistration.APIService) { helper.SetAPIServiceCondition(s, condition) }))
	if err != nil {
		r.log.Debug("an APIService's condition will be written again", "apiservice", s.Name, "error", err)
	}
	return err
}
