package check

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCopiesAreJudgedAgainstTheirOrigin(t *testing.T) {
	// a has messages 0 and 1 acked, and 2 not. Its only route leads to b.
	for name, c := range map[string]struct {
		a, b, c []int
		want    []Kind
	}{
		"right":             {a: []int{0, 1}, b: []int{0, 1}},
		"right, with all":   {a: []int{0, 1, 2}, b: []int{0, 1, 2}},
		"acked, not copied": {a: []int{0, 1}, b: []int{1}, want: []Kind{Lost}},
		"kept, not copied":  {a: []int{0, 1, 2}, b: []int{0, 1}, want: []Kind{Lost}},
		"only copied":       {a: []int{0, 1}, b: []int{0, 1, 2}, want: []Kind{Vanished}},
		"twice":             {a: []int{0, 1}, b: []int{0, 1, 1}, want: []Kind{Duplicated}},
		"swapped":           {a: []int{0, 1}, b: []int{1, 0}, want: []Kind{Reordered}},
		"off the routes":    {a: []int{0, 1}, b: []int{0, 1}, c: []int{0}, want: []Kind{Strayed}},
	} {
		var checker Checker
		log := checker.Log("log")
		producer := log.Producer("a")
		var sent []Message
		for i := range 3 {
			payload, acked := producer.Send("key")
			if sent = append(sent, Message{Key: "key", Payload: payload}); i < 2 {
				acked(ID{Entry: int64(i)})
			}
		}
		pick := func(numbers []int) (messages []Message) {
			for _, i := range numbers {
				messages = append(messages, sent[i])
			}
			return messages
		}
		log.CompareCopies(map[string][]Message{"a": pick(c.a), "b": pick(c.b), "c": pick(c.c)}, func(_, to string) bool { return to == "b" })
		require.Equal(t, c.want, slices.Sorted(maps.Keys(checker.Findings())), name)
	}
}
