package cli

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

// utf16 is text as Windows PowerShell writes it.
func utf16(text string) string {
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text) // Any UTF-8 encodes.
	return wide
}

func split(how splitFunc, input string) (payloads []string, err error) {
	err = how(iotest.OneByteReader(strings.NewReader(input)), func(payload []byte) error {
		payloads = append(payloads, string(payload))
		return nil
	})
	return payloads, err
}

func TestTextIsTheSameHoweverItWasSaved(t *testing.T) {
	const windows = "a \r\n\r\n\u0a0a😀\r\n" // In UTF-16 the third line holds the bytes of a newline.
	bigEndian, err := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(windows)
	require.NoError(t, err)
	for _, input := range []string{"a \n\n\u0a0a😀", windows, "\ufeff" + windows, utf16(windows), bigEndian} {
		payloads, err := split(splitText, input)
		require.NoError(t, err)
		require.Equal(t, []string{"a ", "", "\u0a0a😀"}, payloads, "%q", input)
	}
	for input, reason := range map[string]string{
		"a\ncaf\xe9\n":     "line 2 is not UTF-8",
		utf16("a\n")[2:]:   "line 1 is not UTF-8",
		utf16("a\nbc")[:9]: "line 2 has a damaged",
		"a\rb\r":           "line 1 holds a CR",
	} {
		_, err := split(splitText, input)
		require.ErrorContains(t, err, reason)
	}
}

func TestWhatStaysInAPayloadIsNamedOnce(t *testing.T) {
	for input, note := range map[string]string{
		"a\nb\r\nc\r":      "line 2 ends in CR",
		"\ufeffa":          "byte order mark",
		"\xff\xfe\x00\x01": "byte order mark",
		"a\rb":             "line 1 holds a CR",
		"a\n\n\nb":         "line 2 is empty",
	} {
		var notices strings.Builder
		payloads, err := split(splitNoting(&notices), input)
		require.NoError(t, err)
		require.Equal(t, input, strings.Join(payloads, "\n"))
		require.Contains(t, notices.String(), note)
		require.Equal(t, 1, strings.Count(notices.String(), "\n"))
	}
	payloads, err := split(splitNoting(io.Discard), utf16("a\n"))
	require.ErrorContains(t, err, "the input is UTF-16")
	require.Empty(t, payloads)
}
