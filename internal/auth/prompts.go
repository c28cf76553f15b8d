package auth

// Prompts returns what a person can type to prove a role: "password", "token", both or neither.
func (a *Authenticator) Prompts() (prompts []string) {
	if a != nil && a.passwords != nil {
		prompts = append(prompts, "password")
	}
	if a != nil && (len(a.keys) > 0 || a.issuer != nil) {
		prompts = append(prompts, "token")
	}
	return prompts
}
