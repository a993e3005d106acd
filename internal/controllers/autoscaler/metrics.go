package autoscaler

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	custommetrics "k8s.io/metrics/pkg/apis/custom_metrics/v1beta2"
	externalmetrics "k8s.io/metrics/pkg/apis/external_metrics/v1beta1"
	resourcemetrics "k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"proa.dev/proa/internal/registry"
)

// A reading is one metric: a sample of each pod, or a total.
type reading struct {
	pods  map[string]sample
	total float64
	err   error
}

type sample struct {
	value float64
	since time.Time // the start of the window that it covers
}

// An api is a group, with the versions that an adapter may serve. They agree in the fields that are read here.
type api struct {
	group    string
	versions []string
}

var (
	resourceAPI = api{resourcemetrics.GroupName, []string{"v1beta1", "v1"}}
	customAPI   = api{custommetrics.GroupName, []string{"v1beta2", "v1beta1"}}
	externalAPI = api{externalmetrics.GroupName, []string{"v1beta1"}}
)

// readTimeout keeps an adapter that hangs from holding up the autoscalers that use others.
const readTimeout = 10 * time.Second

// A source reads the metrics APIs. The generated clients of two of them take no context, so it has only their types.
type source func() (*rest.RESTClient, error)

func newSource(connect func() (*rest.Config, error)) source {
	return sync.OnceValues(func() (*rest.RESTClient, error) {
		config, err := connect()
		if err != nil {
			return nil, err
		}
		config.NegotiatedSerializer, config.QPS = scheme.Codecs.WithoutConversion(), -1
		config.ContentType, config.AcceptContentTypes = "application/json", "application/json"
		return rest.UnversionedRESTClientFor(config)
	})
}

// readAll returns a reading for each of an autoscaler's metrics.
func (s source) readAll(ctx context.Context, catalog *registry.Catalog, hpa *autoscaler, pods labels.Selector) []reading {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	readings, namespace := make([]reading, len(hpa.Spec.Metrics)), hpa.Namespace
	var all sync.WaitGroup
	for i, m := range hpa.Spec.Metrics {
		all.Go(func() {
			switch m.Type {
			case autoscalingv2.ResourceMetricSourceType:
				readings[i] = s.usage(ctx, namespace, pods, m.Resource.Name, "")
			case autoscalingv2.ContainerResourceMetricSourceType:
				readings[i] = s.usage(ctx, namespace, pods, m.ContainerResource.Name, m.ContainerResource.Container)
			case autoscalingv2.PodsMetricSourceType:
				readings[i] = s.custom(ctx, m.Pods.Metric, pods.String(), namespace, "pods", custommetrics.AllObjects)
			case autoscalingv2.ObjectMetricSourceType:
				readings[i] = s.object(ctx, catalog, namespace, m.Object)
			case autoscalingv2.ExternalMetricSourceType:
				readings[i] = s.external(ctx, namespace, m.External.Metric)
			}
		})
	}
	all.Wait()
	return readings
}

// usage sums a resource over each pod's containers, or over the one that is named.
func (s source) usage(ctx context.Context, namespace string, pods labels.Selector, name corev1.ResourceName, container string) reading {
	var list resourcemetrics.PodMetricsList
	r := reading{pods: map[string]sample{}, err: s.get(ctx, resourceAPI, &list, pods.String(), "", namespace, "pods")}
	for _, pod := range list.Items {
		sum, counted, whole := 0.0, false, true
		for _, c := range pod.Containers {
			if container == "" || c.Name == container {
				used, found := c.Usage[name]
				sum, counted, whole = sum+used.AsApproximateFloat64(), true, whole && found
			}
		}
		if counted && whole {
			r.pods[pod.Name] = sample{sum, pod.Timestamp.Add(-pod.Window.Duration)}
		}
	}
	return r
}

func (s source) object(ctx context.Context, catalog *registry.Catalog, namespace string, m *autoscalingv2.ObjectMetricSource) reading {
	switch resource := catalog.Kind(kindOf(m.DescribedObject)); {
	case resource == nil:
		return reading{err: fmt.Errorf("there is no kind %s", kindOf(m.DescribedObject))}
	case resource.GroupResource() == corev1.Resource("namespaces"): // always the autoscaler's own
		return s.custom(ctx, m.Metric, "", namespace, "metrics")
	default:
		return s.custom(ctx, m.Metric, "", namespace, resource.GroupResource().String(), m.DescribedObject.Name)
	}
}

func (s source) custom(ctx context.Context, metric autoscalingv2.MetricIdentifier, objects string, path ...string) reading {
	var list custommetrics.MetricValueList
	series, err := seriesOf(metric)
	if err == nil {
		err = s.get(ctx, customAPI, &list, objects, series, append(path, metric.Name)...)
	}
	r := reading{pods: map[string]sample{}, err: orEmpty(err, len(list.Items))}
	for _, item := range list.Items {
		r.pods[item.DescribedObject.Name] = sample{value: item.Value.AsApproximateFloat64()}
		r.total += item.Value.AsApproximateFloat64()
	}
	return r
}

func (s source) external(ctx context.Context, namespace string, metric autoscalingv2.MetricIdentifier) reading {
	var list externalmetrics.ExternalMetricValueList
	series, err := seriesOf(metric)
	if err == nil {
		err = s.get(ctx, externalAPI, &list, series, "", namespace, metric.Name)
	}
	r := reading{err: orEmpty(err, len(list.Items))}
	for _, item := range list.Items {
		r.total += item.Value.AsApproximateFloat64()
	}
	return r
}

// orEmpty keeps an answer with no values from being read as zero, which would scale down.
func orEmpty(err error, values int) error {
	if err == nil && values == 0 {
		return errors.New("the metrics API returned no values")
	}
	return err
}

func seriesOf(metric autoscalingv2.MetricIdentifier) (string, error) {
	selector, err := metav1.LabelSelectorAsSelector(cmp.Or(metric.Selector, &metav1.LabelSelector{}))
	if err != nil {
		return "", err
	}
	return selector.String(), nil
}

// get reads what is at a path below /namespaces, in the first version that has it.
func (s source) get(ctx context.Context, a api, into any, labelSelector, metricSelector string, path ...string) (failure error) {
	client, err := s()
	if err != nil {
		return err
	}
	for _, segment := range path {
		if len(rest.IsValidPathSegmentName(segment)) > 0 { // it could lead to another namespace
			return fmt.Errorf("%q can't be part of a URL's path", segment)
		}
	}
	for _, version := range a.versions {
		request := client.Get().AbsPath("apis", a.group, version, "namespaces").Suffix(path...)
		for name, value := range map[string]string{"labelSelector": labelSelector, "metricLabelSelector": metricSelector} {
			if value != "" {
				request.Param(name, value)
			}
		}
		result := request.Do(ctx)
		if err = result.Error(); err == nil {
			body, _ := result.Raw()
			return json.Unmarshal(body, into)
		} else if !apierrors.IsNotFound(err) {
			return fmt.Errorf("read %s: %w", a.group, err)
		}
		failure = cmp.Or(failure, err)
	}
	return fmt.Errorf("read %s: %w; check that an adapter serves it", a.group, failure)
}
