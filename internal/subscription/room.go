package subscription

import "fmt"

// maxDescribed bounds the names and properties of a topic's durable
// subscriptions, all of which each checkpoint holds in one record.
const maxDescribed = 32 << 20

// describedBy is about what a subscription takes in a checkpoint apart from its
// acks. Three records have its name.
func describedBy(name string, properties map[string]string) int {
	return 64 + 3*len(name) + propertyBytes(properties)
}

// reserve makes room for more names or properties, under the Set's lock. Nothing
// is given back: the subscriptions are counted anew when the room seems used up.
func (s *Set) reserve(bytes int) error {
	if s.described == 0 || s.described+bytes > maxDescribed {
		s.described = 0
		for name, sub := range s.subs {
			if sub.durable {
				s.described += describedBy(name, sub.profile.properties)
			}
		}
	}
	if bytes > 0 && s.described+bytes > maxDescribed {
		return fmt.Errorf("%w: the names and properties of the topic's subscriptions would take %d bytes, and the limit is %d",
			ErrInvalid, s.described+bytes, maxDescribed)
	}
	s.described += bytes
	return nil
}
