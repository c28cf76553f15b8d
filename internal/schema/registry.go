// Package schema keeps the schemas of topics.
package schema

// Registry holds the schemas of a cluster.
type Registry struct{}
