package apiserver

import (
	"fmt"
	"net/http"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metascheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	listvalidation "k8s.io/apimachinery/pkg/apis/meta/internalversion/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"proa.dev/proa/internal/audit"
	"proa.dev/proa/internal/store"
)

func (c *call) get() error {
	revision, err := parseRevision(c.query.Get("resourceVersion"))
	if err != nil {
		return err
	}
	view, err := c.notOlderThan(revision)
	if err != nil {
		return err
	}
	item := view.Get(c.Key())
	if item == nil {
		return apierrors.NewNotFound(c.Resource.GroupResource(), c.Name)
	}
	shown, err := c.presenter()
	if err != nil {
		return err
	}
	bare, err := shown.item(item)
	if err != nil {
		return err
	}
	audit.AnsweredItem(c.r.Context(), c.Endpoint, item)
	return c.format.RespondBare(c.w, c.r, http.StatusOK, shown.kind, bare)
}

func (c *call) list() error {
	page, err := c.page()
	if err != nil {
		return err
	}
	return c.respondList(page.metadata, page.items)
}

// listOptions returns the options of a list, a watch or a delete of many.
func (c *call) listOptions(watch bool) (*metainternal.ListOptions, error) {
	options := &metainternal.ListOptions{}
	if err := metascheme.ParameterCodec.DecodeParameters(c.query, metav1.SchemeGroupVersion, options); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	options.Watch = watch // it may have been asked for in the path
	metainternal.SetListOptionsDefaults(options, true)
	if faults := listvalidation.ValidateListOptions(options, true); len(faults) > 0 {
		return nil, invalidOptions("ListOptions", faults)
	}
	if options.ShardSelector != "" {
		return nil, apierrors.NewBadRequest("shardSelector is not supported")
	}
	if options.LabelSelector == nil {
		options.LabelSelector = labels.Everything()
	}
	if options.FieldSelector == nil {
		options.FieldSelector = fields.Everything()
	}
	if c.Name != "" { // the request may have been authorized for this name alone
		options.FieldSelector = fields.AndSelectors(options.FieldSelector, fields.OneTermEqualSelector("metadata.name", c.Name))
	}
	return options, nil
}

// parseRevision returns 0 for "" and for "0". Both get the latest state, as it costs no more than any other.
func parseRevision(version string) (int64, error) {
	if version == "" {
		return 0, nil
	}
	revision, err := strconv.ParseUint(version, 10, 63)
	if err != nil {
		return 0, apierrors.NewBadRequest(fmt.Sprintf("resourceVersion: invalid resource version %q", version))
	}
	return int64(revision), nil
}

// notOlderThan returns the latest snapshot, waiting a little if that has not reached a revision.
func (c *call) notOlderThan(revision int64) (*store.Snapshot, error) {
	s := c.server.Registry.Store
	view, err := s.Latest(c.r.Context())
	if err != nil || view.Revision() >= revision {
		return view, err
	}
	view, watch := s.ListAndWatch(store.Query{})
	defer watch.Stop()
	for patience := time.After(3 * time.Second); view.Revision() < revision; view = s.Snapshot() {
		select {
		case <-watch.Ready():
			if _, err := watch.Take(); err != nil {
				return nil, err
			}
		case <-c.r.Context().Done():
			return nil, c.r.Context().Err()
		case <-patience:
			// Informers look for these words and this cause, and then list again.
			err := apierrors.NewTimeoutError(fmt.Sprintf("Too large resource version: %d, current: %d", revision, view.Revision()), 1)
			err.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: metav1.CauseTypeResourceVersionTooLarge, Message: "Too large resource version"}}
			return nil, err
		}
	}
	return view, nil
}

func expired(revision int64) *apierrors.StatusError {
	return apierrors.NewResourceExpired(fmt.Sprintf("too old resource version: %d", revision))
}
