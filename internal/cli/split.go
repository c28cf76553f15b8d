package cli

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// How produce makes messages of its input. Only --text changes a byte, and
// without it whatever an editor may have added is named.

var (
	markUTF8    = []byte("\xef\xbb\xbf")
	markUTF16LE = []byte("\xff\xfe")
	markUTF16BE = []byte("\xfe\xff")
	returnByte  = []byte("\r")
)

// splitFunc calls send for each message in r.
type splitFunc func(r io.Reader, send func(payload []byte) error) error

// addSplitFlags returns a function that gives the split which the flags ask for.
func addSplitFlags(cmd *cobra.Command) func() splitFunc {
	text := cmd.Flags().Bool("text", false, "read the input as text: leave out a byte order mark and the CR of CRLF, and turn UTF-16 into UTF-8")
	raw := cmd.Flags().Bool("raw", false, "publish the bytes between newlines whatever they look like, without a note")
	cmd.MarkFlagsMutuallyExclusive("text", "raw")
	return func() splitFunc {
		switch {
		case *text:
			return splitText
		case *raw:
			return splitRaw
		}
		return splitNoting(cmd.ErrOrStderr())
	}
}

func splitRaw(r io.Reader, send func([]byte) error) error { return eachLine(r, maxLine, send) }

// splitNoting is splitRaw that names each kind of surprise once. It refuses UTF-16,
// whose characters it would cut in half.
func splitNoting(notices io.Writer) splitFunc {
	note := func(format string, args ...any) { fmt.Fprintf(notices, "Note: "+format+"\n", args...) }
	return func(r io.Reader, send func([]byte) error) error {
		number, sawReturn, sawEmpty := 0, false, false
		return splitRaw(r, func(line []byte) error {
			if number++; number == 1 {
				switch {
				case isUTF16(line):
					return errors.New("the input is UTF-16\nAdd --text to publish its lines as UTF-8, or --raw to split its bytes as they are")
				case bytes.HasPrefix(line, markUTF8) || hasUTF16Mark(line):
					note("line 1 begins with a byte order mark, which stays in the payload. --text leaves it out.")
				case hasLoneReturn(line):
					note("line 1 holds a CR, and only LF ends a line. If CR ends these, pipe them through tr '\\r' '\\n'.")
				}
			}
			if len(line) == 0 && !sawEmpty {
				sawEmpty = true
				note("line %d is empty. Each empty line becomes an empty message.", number)
			} else if !sawReturn && bytes.HasSuffix(line, returnByte) {
				sawReturn = true
				note("line %d ends in CR, as on Windows, and each CR stays in its payload. --text leaves them out.", number)
			}
			return send(line)
		})
	}
}

func hasUTF16Mark(b []byte) bool {
	return bytes.HasPrefix(b, markUTF16LE) || bytes.HasPrefix(b, markUTF16BE)
}

func hasLoneReturn(line []byte) bool {
	return bytes.Contains(bytes.TrimRight(line, "\r"), returnByte)
}

// isUTF16 tells a first line of text from binary that begins like it: after the
// mark, its first character is ASCII.
func isUTF16(line []byte) bool {
	ascii := func(c byte) bool { return c >= ' ' && c < utf8.RuneSelf || c == '\r' || c == '\t' }
	return len(line) >= 4 && (bytes.HasPrefix(line, markUTF16LE) && ascii(line[2]) && line[3] == 0 ||
		bytes.HasPrefix(line, markUTF16BE) && line[2] == 0 && ascii(line[3]))
}

// splitText gives UTF-8 lines without their ends. It stops at one that is not text,
// rather than guess at an encoding or replace a character.
func splitText(r io.Reader, send func([]byte) error) error {
	buffered := bufio.NewReader(r)
	start, err := buffered.Peek(len(markUTF16LE))
	if err != nil && !errors.Is(err, io.EOF) {
		return fmt.Errorf("reading line 1: %w", err)
	}
	wide, number := hasUTF16Mark(start), 0
	return splitRaw(transform.NewReader(buffered, unicode.BOMOverride(transform.Nop)), func(line []byte) error {
		line = bytes.TrimSuffix(line, returnByte)
		switch number++; {
		case wide && bytes.ContainsRune(line, utf8.RuneError):
			return fmt.Errorf("line %d has a damaged UTF-16 character", number)
		case !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0:
			return fmt.Errorf("line %d is not UTF-8 text\nConvert the input, as with 'iconv -f WINDOWS-1252 -t UTF-8', or leave out --text to publish its bytes", number)
		case number == 1 && hasLoneReturn(line):
			return errors.New("line 1 holds a CR, and only LF or CRLF ends a line\nIf CR ends these, pipe them through tr '\\r' '\\n'")
		}
		return send(line)
	})
}
