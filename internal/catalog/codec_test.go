package catalog

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"
)

// A field that is added to Definition must not be lost in the compact form.
func TestOnlyABareLogIsCompact(t *testing.T) {
	bare := Definition{Log: 1<<63 | 7, LedgerBase: 1 << 30, Created: 1 << 31}
	parsed, err := parseDefinition(compactDefinition(bare))
	require.NoError(t, err)
	require.Equal(t, bare, parsed)
	for i := range reflect.TypeFor[Definition]().NumField() {
		d := bare
		switch field := reflect.ValueOf(&d).Elem().Field(i); {
		case !field.IsZero():
			continue
		case field.CanInt():
			field.SetInt(1)
		case field.CanUint():
			field.SetUint(1)
		case field.Kind() == reflect.Bool:
			field.SetBool(true)
		case field.Kind() == reflect.String:
			field.SetString("x")
		case field.Kind() == reflect.Slice:
			field.Set(reflect.MakeSlice(field.Type(), 1, 1))
		default:
			field.Set(reflect.New(field.Type().Elem()))
		}
		require.Nil(t, compactDefinition(d), reflect.TypeFor[Definition]().Field(i).Name)
	}
}

func FuzzDefinition(f *testing.F) {
	f.Add(compactDefinition(Definition{Log: 1<<63 | 7, LedgerBase: 9, Created: 1 << 31}))
	f.Fuzz(func(t *testing.T, data []byte) {
		if d, err := parseDefinition(data); err == nil {
			again, err := parseDefinition(compactDefinition(d))
			require.NoError(t, err)
			require.Equal(t, d, again)
		}
	})
}
