// Package extensions holds the two ways to add to the API, each in a package below it: custom resources
// (custom, schema), which this server stores, and aggregated APIs (aggregation), which another does.
// Their tests are here, and share one binary.
package extensions
