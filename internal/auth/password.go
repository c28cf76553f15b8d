package auth

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"

	"github.com/tg123/go-htpasswd"
	"golang.org/x/sync/semaphore"
)

// maxPassword bounds the work of apr1, which grows with the password.
const maxPassword = 1024

// passwords is an htpasswd file.
type passwords struct {
	users map[string]*user
	// stranger stands in for unknown users, so that refusing one takes as long
	// as refusing a wrong password.
	stranger *user
	// hashing keeps wrong passwords from taking more than a quarter of the cores.
	hashing *semaphore.Weighted
	salt    string
}

type user struct {
	hash htpasswd.EncodedPasswd
	// turn lets a user have one place in the queue for hashing, so guesses at
	// one user's password do not keep the others out.
	turn *semaphore.Weighted
	// proven is a quick digest of the password, once the slow hash has matched.
	proven atomic.Pointer[[sha256.Size]byte]
}

func newUser(hash htpasswd.EncodedPasswd) *user {
	return &user{hash: hash, turn: semaphore.NewWeighted(1)}
}

func parsePasswords(contents ...[]byte) (*passwords, error) {
	p := &passwords{users: map[string]*user{}, hashing: semaphore.NewWeighted(int64(max(1, runtime.GOMAXPROCS(0)/4))), salt: rand.Text()}
	for i, line := range strings.Split(string(decoded(contents[0])), "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		name, encoded, _ := strings.Cut(line, ":")
		encoded, _, _ = strings.Cut(encoded, ":") // Apache allows a comment there.
		hash, err := htpasswd.AcceptBcrypt(encoded)
		if hash == nil {
			hash, err = htpasswd.AcceptMd5(encoded)
		}
		switch {
		case hash == nil || err != nil || name == "": // The library's error would show the hash.
			return nil, fmt.Errorf("line %d is not USER:HASH with a bcrypt or apr1 hash; write it with 'htpasswd -B'", i+1)
		case p.users[name] != nil:
			return nil, fmt.Errorf("line %d: user %q appears twice", i+1, name)
		case p.stranger == nil:
			p.stranger = newUser(hash)
		}
		p.users[name] = newUser(hash)
	}
	if p.stranger == nil {
		return nil, errors.New("it lists no user")
	}
	return p, nil
}

var errPassword = errors.New("the user or the password is wrong")

// verify checks "user:password", and returns the user.
func (p *passwords) verify(ctx context.Context, credentials string) (string, error) {
	name, password, _ := strings.Cut(credentials, ":")
	if len(password) > maxPassword {
		return "", errPassword
	}
	u, known := p.users[name]
	if !known {
		u = p.stranger
	}
	digest := sha256.Sum256([]byte(p.salt + password))
	proven := func() bool {
		earlier := u.proven.Load()
		return earlier != nil && subtle.ConstantTimeCompare(earlier[:], digest[:]) == 1
	}
	for _, queue := range []*semaphore.Weighted{u.turn, p.hashing} {
		if proven() {
			return name, nil
		}
		if queue.Acquire(ctx, 1) != nil {
			return "", fmt.Errorf("%w: too many passwords wait to be checked", ErrUnavailable)
		}
		defer queue.Release(1)
	}
	if !u.hash.MatchesPassword(password) || !known {
		return "", errPassword
	}
	u.proven.Store(&digest)
	return name, nil
}
