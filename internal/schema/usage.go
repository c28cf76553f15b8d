package schema

import (
	"fmt"
	"strings"
	"sync"

	"github.com/longhaul-mq/longhaul/internal/meta"
)

// keyOverhead is what a head or a version is taken to cost beyond its text.
const keyOverhead = 512

// usage follows how much of etcd each tenant's schemas take, so that one cannot
// fill it for all. Concurrent additions may pass the limit by their own size.
type usage struct {
	mu       sync.Mutex
	byKey    map[string]int
	byTenant map[string]int
}

func watchUsage(heads *meta.CachedTable[head]) *usage {
	u := &usage{byKey: map[string]int{}, byTenant: map[string]int{}}
	count := func(key string) {
		u.mu.Lock()
		defer u.mu.Unlock()
		tenant, _, _ := strings.Cut(key, "/")
		u.byTenant[tenant] -= u.byKey[key]
		if item, ok := heads.Get(key); ok {
			u.byKey[key] = item.Value.bytes() + (keyOverhead+len(key))*(1+len(item.Value.Versions))
			u.byTenant[tenant] += u.byKey[key]
		} else if delete(u.byKey, key); u.byTenant[tenant] == 0 {
			delete(u.byTenant, tenant)
		}
	}
	heads.Watch(func(key string, _, _ meta.Item[head]) { count(key) })
	for _, item := range heads.List("") {
		count(item.Key)
	}
	return u
}

func (u *usage) admit(tenant string, size int) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.byTenant[tenant]+size > MaxTenantBytes {
		return fmt.Errorf("%w: those of tenant %s may take %d MiB in all", ErrFull, tenant, MaxTenantBytes>>20)
	}
	return nil
}
