package manifests

import (
	"cmp"
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
)

const (
	manager = "proa-manifests"
	// A failure is logged once the pause between tries has grown to worthTelling. Until then a new kind may be on its way.
	firstPause, worthTelling, longestPause = 25 * time.Millisecond, 400 * time.Millisecond, time.Minute
)

// Apply applies each object server-side, and tries those that fail again until all are in or ctx ends.
func (f *Folder) Apply(ctx context.Context, config *rest.Config) error {
	config.QPS, config.Timeout = -1, time.Minute
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return err
	}
	kinds, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return err
	}
	left := slices.Clone(f.objects)
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		mapper := restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(kinds))
		left = slices.DeleteFunc(left, func(o *object) bool {
			err := o.apply(ctx, client, mapper)
			if err != nil && pause >= worthTelling && ctx.Err() == nil {
				f.report(o, err)
			}
			return err == nil
		})
		if len(left) == 0 {
			f.log.Info("the manifests are applied", "objects", len(f.objects))
			return nil
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pause):
		}
	}
}

func (o *object) apply(ctx context.Context, client dynamic.Interface, mapper meta.RESTMapper) error {
	kind := o.GroupVersionKind()
	mapping, err := mapper.RESTMapping(kind.GroupKind(), kind.Version)
	if err != nil {
		return err
	}
	var namespace string
	if mapping.Scope.Name() == meta.RESTScopeNameNamespace {
		namespace = cmp.Or(o.GetNamespace(), metav1.NamespaceDefault)
	}
	body, err := o.MarshalJSON()
	if err != nil {
		return err
	}
	_, err = client.Resource(mapping.Resource).Namespace(namespace).Patch(ctx, o.GetName(), types.ApplyPatchType, body,
		metav1.PatchOptions{FieldManager: manager, Force: new(true), FieldValidation: metav1.FieldValidationStrict})
	return err
}

func (f *Folder) report(o *object, err error) {
	failure := err.Error()
	if o.GetKind() == "Secret" { // an error can quote a value
		failure = cmp.Or(string(apierrors.ReasonForError(err)), "it is refused") + "; `kubectl apply --server-side` shows the reason"
	}
	if failure != o.failure {
		o.failure = failure
		f.log.Error("a manifest is not applied, and will be tried again", "file", o.file, "kind", o.GetKind(), "name", o.GetName(), "error", failure)
	}
}
