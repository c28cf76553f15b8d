// Package sheet reads tables in CSV as people and spreadsheets save them.
//
// A table opens with a header that names its columns, in any order and case,
// among any others. These make no difference: a byte order mark (UTF-8 or
// UTF-16), CRLF, blank lines, spaces around fields, empty fields at the end of a
// row, and whether commas, semicolons or tabs separate the fields. Where commas
// do not, a number may have a decimal comma. Anything else is an error that
// names the line and the cause.
package sheet

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/encoding"
	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxSize = 16 << 20

// Row is one line of a table. It is valid only during the call that it is passed to.
type Row struct {
	// Line counts from 1, as an editor does.
	Line int

	fields    []string
	columns   map[string]int
	separator rune
}

// Text gives a column's value, which is empty if the column or the value is missing.
func (r Row) Text(column string) string {
	if at, ok := r.columns[column]; ok && at < len(r.fields) {
		return r.fields[at]
	}
	return ""
}

// Has reports whether the row has a value in a column.
func (r Row) Has(column string) bool { return r.Text(column) != "" }

// Number gives a column's value as a finite number.
func (r Row) Number(column string) (float64, error) {
	text := r.Text(column)
	if r.separator != ',' {
		text = strings.Replace(text, ",", ".", 1)
	}
	number, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(number) || math.IsInf(number, 0) {
		return 0, fmt.Errorf("%s is %.60q, but must be a number, like 62.5", column, r.Text(column))
	}
	return number, nil
}

// Read calls each for every row under the header, and adds the line to any error
// that it returns. Every row has a value in the required columns. Empty input has no rows.
func Read(r io.Reader, required, optional []string, each func(Row) error) error {
	text, err := decode(r)
	if err != nil {
		return err
	}
	records := csv.NewReader(bytes.NewReader(text))
	records.Comma = separator(text)
	records.FieldsPerRecord = -1
	records.TrimLeadingSpace = records.Comma != '\t' // or it would swallow empty fields

	t := table{required: required, wanted: slices.Concat(required, optional), each: each}
	for {
		fields, err := records.Read()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		line, _ := records.FieldPos(0)
		if err := t.add(Row{Line: line, fields: trim(fields), columns: t.columns, separator: records.Comma}); err != nil {
			return fmt.Errorf("line %d: %w", line, err)
		}
	}
}

func decode(r io.Reader) ([]byte, error) {
	limited := &io.LimitedReader{R: r, N: maxSize + 1}
	text, err := io.ReadAll(transform.NewReader(limited, textunicode.BOMOverride(encoding.Nop.NewDecoder())))
	if limited.N == 0 {
		return nil, fmt.Errorf("the table is larger than %d MiB", maxSize>>20)
	}
	return text, err
}

// separator finds the first separator outside quotes.
func separator(text []byte) rune {
	quoted := false
	for _, c := range bytes.TrimSpace(text) {
		if c == '"' {
			quoted = !quoted
		} else if !quoted && (c == ',' || c == ';' || c == '\t') {
			return rune(c)
		}
	}
	return ','
}

func trim(fields []string) []string {
	for i := range fields {
		fields[i] = strings.TrimSpace(fields[i])
	}
	for len(fields) > 0 && fields[len(fields)-1] == "" {
		fields = fields[:len(fields)-1]
	}
	return fields
}

type table struct {
	required, wanted []string
	each             func(Row) error

	width   int // fields in the header; 0 until it is read
	columns map[string]int
}

func (t *table) add(row Row) error {
	switch {
	case len(row.fields) == 0:
		return nil
	case t.width == 0:
		return t.readHeader(row.fields)
	case len(row.fields) > t.width:
		return fmt.Errorf("%d fields, but the header has %d (between commas, decimals take a point)", len(row.fields), t.width)
	}
	for i, column := range t.wanted {
		value := row.Text(column)
		if value == "" && i < len(t.required) {
			return fmt.Errorf("no value for %s", column)
		}
		if strings.ContainsFunc(value, func(r rune) bool { return r == unicode.ReplacementChar || !unicode.IsGraphic(r) }) {
			return fmt.Errorf("%s is %.60q, which is not printable UTF-8 text", column, value)
		}
	}
	return t.each(row)
}

func (t *table) readHeader(fields []string) error {
	header := strings.Join(fields, ",")
	if strings.Contains(header, "\r") {
		return errors.New("the lines end in a lone carriage return; save the file with LF or CRLF line endings")
	}
	t.width, t.columns = len(fields), map[string]int{}
	for i, column := range t.wanted {
		matches := func(field string) bool { return strings.EqualFold(field, column) }
		switch at := slices.IndexFunc(fields, matches); {
		case at < 0 && i < len(t.required):
			return fmt.Errorf("no column %q in %.80q: the table must begin with the header %s", column, header, strings.Join(t.required, ","))
		case at < 0:
		case slices.ContainsFunc(fields[at+1:], matches):
			return fmt.Errorf("the header has two columns %q", column)
		default:
			t.columns[column] = at
		}
	}
	return nil
}
