package merge

import "k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

// field returns the value at a path, or zero if obj is nil or has no T there.
func field[T any](obj *unstructured.Unstructured, path ...string) (value T) {
	if obj != nil {
		found, _, _ := unstructured.NestedFieldNoCopy(obj.Object, path...)
		value, _ = found.(T)
	}
	return value
}

func integer(obj *unstructured.Unstructured, path ...string) (n int64, found bool) {
	n, found = field[any](obj, path...).(int64)
	return n, found
}

func statusOf(obj *unstructured.Unstructured) map[string]any {
	return field[map[string]any](obj, "status")
}

// kindOf returns, for example, "Service" or "Deployment.apps".
func kindOf(obj *unstructured.Unstructured) string {
	return obj.GroupVersionKind().GroupKind().String()
}

func isBalanced(service *unstructured.Unstructured) bool {
	return field[string](service, "spec", "type") == "LoadBalancer"
}
