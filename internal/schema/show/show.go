// Package show turns bytes and decoded values into text for people, of bounded size.
//
// Numbers are written digit for digit, and the result is text, not a tree, so a
// reader that has only doubles cannot round them. Nothing here is shared.
package show

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"unicode"
	"unicode/utf8"
)

// The formats of a Shown.
const (
	AsJSON = "json"
	AsText = "text"
	AsHex  = "hex"
)

// Shown is a key or a payload as people read it.
type Shown struct {
	Format string `json:"format"`
	Text   string `json:"text"`
	// Cut says that Text is only the beginning.
	Cut bool `json:"cut,omitempty"`
	// Note says what a reader should know, such as why the schema was not used.
	Note string `json:"note,omitempty"`
}

// Clip returns at most limit bytes of a text, in whole characters.
func Clip[T string | []byte](text T, limit int) (_ string, cut bool) {
	if len(text) <= limit {
		return string(text), false
	}
	for back := 1; back < utf8.UTFMax && limit > 0 && !utf8.RuneStart(text[limit]); back++ {
		limit--
	}
	return string(text[:limit]), true
}

// Text shows UTF-8 in a format.
func Text(format string, text []byte, limit int) Shown {
	shown := Shown{Format: format}
	shown.Text, shown.Cut = Clip(text, limit)
	return shown
}

// Guess shows bytes of no known type: as JSON or text if they are that, else in hex.
func Guess(data []byte, limit int) Shown {
	unprintable := func(r rune) bool { return unicode.IsControl(r) && r != '\t' && r != '\n' && r != '\r' }
	if !utf8.Valid(data) || bytes.ContainsFunc(data, unprintable) {
		return Shown{Format: AsHex, Text: hex.EncodeToString(data[:min(len(data), limit/2)]), Cut: len(data) > limit/2}
	}
	if start := bytes.TrimSpace(data); len(start) > 0 && (start[0] == '{' || start[0] == '[') && json.Valid(data) {
		return Text(AsJSON, data, limit)
	}
	return Text(AsText, data, limit)
}

// JSON collects a JSON text, until that is longer than Limit.
type JSON struct {
	Limit int
	text  bytes.Buffer
}

// Full reports that no more will be taken.
func (j *JSON) Full() bool { return j.text.Len() > j.Limit }

// Shown returns what has been written.
func (j *JSON) Shown() Shown { return Text(AsJSON, j.text.Bytes(), j.Limit) }

// Raw writes what is JSON already.
func (j *JSON) Raw(text string) {
	if !j.Full() {
		j.text.WriteString(text)
	}
}

// Next comes before each item of an array or an object.
func (j *JSON) Next() {
	if last := j.text.Bytes()[j.text.Len()-1]; last != '[' && last != '{' {
		j.Raw(",")
	}
}

// Name starts a member of an object.
func (j *JSON) Name(name string) {
	j.Value(name)
	j.Raw(":")
}

// Value writes a boolean, a number, a string, or bytes as a string of hex.
func (j *JSON) Value(value any) {
	if j.Full() {
		return
	}
	switch v := value.(type) {
	case []byte:
		value = "0x" + hex.EncodeToString(v[:min(len(v), j.Limit)])
	case string:
		value, _ = Clip(v, j.Limit+utf8.UTFMax)
	}
	encoder := json.NewEncoder(&j.text)
	encoder.SetEscapeHTML(false)
	if encoder.Encode(value) != nil {
		j.Value(fmt.Sprint(value)) // JSON has no NaN or infinity.
		return
	}
	j.text.Truncate(j.text.Len() - len("\n"))
}
