package control

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"proa.dev/proa/internal/store"
)

// EditStatus is UpdateStatus on whichever version of obj is the latest, for an edit that is right
// whatever else has changed. It does nothing if obj is gone.
func EditStatus[T store.Object](obj T, edit func(T)) Action {
	const attempts = 5
	return Call("edit the status of "+obj.GetName(), func(ctx context.Context, c *Client) (err error) {
		for range attempts {
			snapshot := c.Registry.Store.Snapshot()
			key, _ := snapshot.Schema().KeyOf(obj)
			latest := snapshot.Get(key)
			if latest == nil || latest.Object.GetUID() != obj.GetUID() {
				return nil
			}
			if err = c.Do(ctx, UpdateStatus(latest.Object.(T), edit)); !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
				break
			}
		}
		return err
	})
}
