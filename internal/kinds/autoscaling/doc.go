// Package autoscaling defines the kinds of the autoscaling API group.
package autoscaling
