package policy

import (
	"encoding/json"
	"slices"
)

// Grant is a set of rights on a namespace or a topic. Its JSON is a list of
// Pulsar's names for them.
type Grant uint8

// The rights.
const (
	Produce Grant = 1 << iota
	Consume
)

// rights names the bits of a Grant. The last four are rights to parts of Pulsar
// that Longhaul lacks, so they open nothing; tools grant all six together.
var rights = []string{"produce", "consume", "functions", "sources", "sinks", "packages"}

// ParseGrant is the inverse of Names.
func ParseGrant(names []string) (Grant, error) {
	var g Grant
	for _, name := range names {
		i := slices.Index(rights, name)
		if i < 0 {
			return 0, invalid("%.40q is not a right; use produce or consume", name)
		}
		g |= 1 << i
	}
	return g, nil
}

// Names lists the rights.
func (g Grant) Names() []string {
	names := []string{}
	for i, name := range rights {
		if g&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return names
}

// MarshalJSON implements json.Marshaler.
func (g Grant) MarshalJSON() ([]byte, error) { return json.Marshal(g.Names()) }

// UnmarshalJSON implements json.Unmarshaler.
func (g *Grant) UnmarshalJSON(text []byte) error {
	var names []string
	err := json.Unmarshal(text, &names)
	if err == nil {
		*g, err = ParseGrant(names)
	}
	return err
}
