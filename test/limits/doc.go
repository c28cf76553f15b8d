// Package limits tries the limits in docs/limits.md on a real node, with the tag scale.
package limits
