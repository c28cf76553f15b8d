package bucket

import (
	"fmt"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"
)

// renewPause is how long a role's keys are used on after their renewal has failed.
const renewPause = 30 * time.Second

// keys gives the credentials of its Provider, or else those of a role. The client
// library's own chain answers a failed renewal with unsigned requests, although it renews
// while the old keys still hold, and hides the cause. The library serializes the calls.
type keys struct {
	credentials.Provider
	// role may be nil. held is what it last gave, and paused when it is asked again.
	role   credentials.Provider
	held   credentials.Value
	paused time.Time
}

func (k *keys) RetrieveWithCredContext(cc *credentials.CredContext) (credentials.Value, error) {
	own, err := k.Provider.RetrieveWithCredContext(cc)
	if k.role == nil || own.AccessKeyID != "" {
		k.held = credentials.Value{}
		return own, err
	}
	fresh, err := k.role.RetrieveWithCredContext(cc)
	switch left := time.Until(k.held.Expiration); {
	case err == nil:
		k.held = fresh
	case left > 0:
		k.paused = time.Now().Add(min(renewPause, left/2))
	default:
		return fresh, fmt.Errorf("cannot get the credentials of the instance's role: %w", err)
	}
	return k.held, nil
}

func (k *keys) IsExpired() bool {
	if k.held.AccessKeyID == "" {
		return k.Provider.IsExpired()
	}
	return k.role.IsExpired() && time.Now().After(k.paused)
}
