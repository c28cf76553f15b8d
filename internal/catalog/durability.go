package catalog

import (
	"fmt"
	"strconv"
	"strings"
)

// MaxDurabilityRegions is the most regions that an ack can be made to wait for.
const MaxDurabilityRegions = 9

// Durability says where an entry must be synced before it is acked. The zero
// value is the default, which rises as the cluster grows.
type Durability struct {
	// Local keeps all copies in the region of the topic's owner.
	Local bool
	// Regions, if set, is how many regions must have the entry.
	Regions int
}

// String gives "default", "local" or "regions=N".
func (d Durability) String() string {
	switch {
	case d.Local:
		return "local"
	case d.Regions > 0:
		return "regions=" + strconv.Itoa(d.Regions)
	}
	return "default"
}

// ParseDurability is the inverse of String.
func ParseDurability(s string) (Durability, error) {
	s = strings.ToLower(strings.TrimSpace(s))
	if s == "default" || s == "local" {
		return Durability{Local: s == "local"}, nil
	}
	if digits, ok := strings.CutPrefix(s, "regions="); ok {
		if n, err := strconv.Atoi(digits); err == nil && n >= 1 && n <= MaxDurabilityRegions {
			return Durability{Regions: n}, nil
		}
	}
	return Durability{}, fmt.Errorf("%w: durability %.40q must be default, local or regions=N with N from 1 to %d", ErrPolicy, s, MaxDurabilityRegions)
}

// MarshalText implements encoding.TextMarshaler.
func (d Durability) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Durability) UnmarshalText(text []byte) (err error) {
	*d, err = ParseDurability(string(text))
	return err
}

// checkDurability refuses a durability that needs more regions than are allowed.
func (p Policies) checkDurability() error {
	if allowed := p.config().Policy.Regions; allowed != nil && len(*allowed) > 0 && len(*allowed) < p.Durability.Regions {
		return fmt.Errorf("%w: durability %s needs more regions than those allowed (%s)", ErrPolicy, p.Durability, strings.Join(*allowed, ", "))
	}
	return nil
}
