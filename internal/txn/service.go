// Package txn coordinates transactions.
package txn

// Service is one broker's part in transactions.
type Service struct{}
