// Package auth finds out who a client is, and decides what it may do.
//
// An [Authenticator] turns a token, a password or a client certificate into an
// [Identity]. [Guard.Check] is the one decision for every interface: it takes an
// identity, an [Action] and a [Resource], and reads the catalog's cache. A
// [Quota] keeps one role from using up what all of them share.
//
// # Guarantees
//
// Whatever is not granted is refused. A refusal depends only on the request and
// on the role's own rights, so it does not tell whether something exists. Errors
// and logs hold no token, password or hash.
//
// Files of keys, passwords and certificates are read again when they change,
// with no goroutine. Everything here is safe for concurrent use.
package auth
