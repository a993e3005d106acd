package core

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/apps/poddisruptionbudget"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
	"proa.dev/proa/internal/store"
)

// eviction deletes a pod unless a PodDisruptionBudget says that too few would be left. kubectl drain uses it.
var eviction = registry.Action[*corev1.Pod]{
	Name: "eviction",
	Kind: policyv1.SchemeGroupVersion.WithKind("Eviction"),
	New:  func() registry.Object { return &policyv1.Eviction{} },
	Do: func(ctx context.Context, w *registry.Write, pod *corev1.Pod) (registry.Object, error) {
		options := ptr.Deref(w.Object.(*policyv1.Eviction).DeleteOptions, metav1.DeleteOptions{})
		if err := refusal("Eviction", pod.Name, func(c check.Check) { c.Add(metavalidation.ValidateDeleteOptions(&options)) }); err != nil {
			return nil, err
		}
		w.DryRun = w.DryRun || len(options.DryRun) > 0
		for {
			err := evict(ctx, w, pod, options)
			if !errors.Is(err, errPodChanged) {
				return nil, err
			}
			w.View = w.Registry.Store.Snapshot()
			if pod = store.Get[*corev1.Pod](w.View, w.Namespace, w.Name); pod == nil {
				return nil, apierrors.NewNotFound(corev1.Resource("pods"), w.Name)
			}
			if err := ctx.Err(); err != nil {
				return nil, err
			}
		}
	},
}

// errPodChanged means that a pod which was free to go may have become one that its budget counts on.
var errPodChanged = errors.New("the pod changed during its eviction")

func evict(ctx context.Context, w *registry.Write, pod *corev1.Pod, options metav1.DeleteOptions) error {
	wanted := ptr.Deref(options.Preconditions, metav1.Preconditions{})
	if err := checkIdentity(pod, ptr.Deref(wanted.UID, ""), ptr.Deref(wanted.ResourceVersion, "")); err != nil {
		return err
	}
	budget, err := budgetToCharge(w.View, pod)
	if err != nil {
		return err
	}
	if budget != nil {
		err := registry.Rewrite(ctx, w, pod.Namespace, budget.Name, func(budget *policyv1.PodDisruptionBudget) error { return charge(budget, pod.Name) })
		if err != nil {
			return err
		}
	}
	// The condition tells a Job that the pod did not fail by its own fault.
	err = registry.Rewrite(ctx, w, pod.Namespace, pod.Name, func(latest *corev1.Pod) error {
		if budget == nil && latest.ResourceVersion != pod.ResourceVersion {
			return errPodChanged
		}
		setPodCondition(latest, corev1.PodCondition{
			Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: "EvictionByEvictionAPI", Message: "Eviction API: evicting",
		})
		return checkIdentity(latest, pod.UID, "")
	})
	if err != nil {
		return err
	}
	options.Preconditions = &metav1.Preconditions{UID: &pod.UID}
	if budget == nil {
		return deleteIfStillFree(ctx, w, options)
	}
	return deleteEvicted(ctx, w, options)
}

// deleteIfStillFree deletes a pod that no budget has paid for, unless it has become one that a budget counts on.
func deleteIfStillFree(ctx context.Context, w *registry.Write, options metav1.DeleteOptions) error {
	view := w.Registry.Store.Snapshot()
	pod := store.Get[*corev1.Pod](view, w.Namespace, w.Name)
	if pod == nil {
		return errPodChanged
	}
	if budget, err := budgetToCharge(view, pod); budget != nil || err != nil {
		return errPodChanged
	}
	options.Preconditions.ResourceVersion = &pod.ResourceVersion
	if err := deleteEvicted(ctx, w, options); !apierrors.IsConflict(err) {
		return err
	}
	return errPodChanged
}

func deleteEvicted(ctx context.Context, w *registry.Write, options metav1.DeleteOptions) error {
	request := w.Request
	request.Endpoint, request.Admitted = w.Resource.Endpoint(""), true
	_, err := w.Registry.Delete(ctx, &request, &options)
	return err
}

// budgetToCharge returns the budget that has to pay for losing a pod, or nil if its loss disrupts nothing.
func budgetToCharge(view store.Reader, pod *corev1.Pod) (*policyv1.PodDisruptionBudget, error) {
	if pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodPending || hasEnded(pod) {
		return nil, nil
	}
	budgets := slices.DeleteFunc(store.List[*policyv1.PodDisruptionBudget](view, pod.Namespace), func(budget *policyv1.PodDisruptionBudget) bool {
		selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
		return err != nil || !selector.Matches(labels.Set(pod.Labels))
	})
	if len(budgets) > 1 {
		return nil, &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: http.StatusInternalServerError,
			Message: "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support."}}
	}
	if len(budgets) == 0 {
		return nil, nil
	}
	budget := budgets[0]
	met := budget.Status.DesiredHealthy > 0 && budget.Status.CurrentHealthy >= budget.Status.DesiredHealthy
	if !podIs(pod, corev1.PodReady) && (met || ptr.Deref(budget.Spec.UnhealthyPodEvictionPolicy, "") == policyv1.AlwaysAllow) {
		return nil, nil
	}
	return budget, nil
}

// maxDisruptedPods bounds the evictions that a budget's controller may fall behind by.
const maxDisruptedPods = 2000

// charge takes one disruption from a budget. It notes the pod there, so that the controller does not
// give the disruption back before it has seen the pod go.
func charge(budget *policyv1.PodDisruptionBudget, pod string) error {
	status := &budget.Status
	switch {
	case status.ObservedGeneration < budget.Generation:
		return overBudget(10, "The disruption budget %s is still being processed by the server.", budget.Name)
	case len(status.DisruptedPods) > maxDisruptedPods:
		return apierrors.NewForbidden(policyv1.Resource("poddisruptionbudget"), budget.Name, errors.New("too many evictions are not yet confirmed by the disruption controller"))
	case status.DisruptionsAllowed <= 0:
		return overBudget(0, "The disruption budget %s needs %d healthy pods and has %d currently", budget.Name, status.DesiredHealthy, status.CurrentHealthy)
	}
	if status.DisruptionsAllowed--; status.DisruptionsAllowed == 0 {
		poddisruptionbudget.UpdateDisruptionAllowedCondition(budget)
	}
	if status.DisruptedPods == nil {
		status.DisruptedPods = map[string]metav1.Time{}
	}
	status.DisruptedPods[pod] = now()
	return nil
}

// overBudget is the refusal that tells a client to try again later. Clients match on its words and its cause.
func overBudget(retrySeconds int, why string, args ...any) error {
	err := apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", retrySeconds)
	err.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: policyv1.DisruptionBudgetCause, Message: fmt.Sprintf(why, args...)}}
	return err
}
