// Package flowcontrol defines the kinds of the flowcontrol API group.
package flowcontrol
