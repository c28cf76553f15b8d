// Package sheet reads tables in CSV as people and spreadsheets save them.
//
// A table has a header that names its columns, in any order and case, among any
// others. These make no difference: a byte order mark (UTF-8 or UTF-16), CRLF or CR,
// blank lines, a title or comments above the header, spaces or brackets in place of
// underscores in it, spaces around fields, empty fields at the end of a row, and
// whether commas, semicolons, tabs or bars separate the fields. Where commas do
// not, a number may have a decimal comma. Anything else, such as a number that
// can be read in two ways, is an error that names the line and the cause.
package sheet

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/encoding"
	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxSize = 16 << 20
	// maxPreamble is how many lines are searched for the header.
	maxPreamble = 50
)

var (
	// grouped matches a number whose mark may set off thousands or decimals.
	grouped = regexp.MustCompile(`^-?[1-9]\d{0,2}[.,]\d{3}$`)
	// decimalComma matches a field whose comma cannot set off thousands.
	decimalComma = regexp.MustCompile(`(?m)(^|[;\t|])[ "]*-?(0,\d+|\d+,(\d\d?|\d{4,}))[ "]*($|[;\t|])`)
)

// Row is one line of a table. It is valid only during the call that it is passed to.
type Row struct {
	// Line counts from 1, as an editor does.
	Line int

	fields []string
	table  *table
}

// Columns names all the header's columns, in lower case and with underscores between words.
func (r Row) Columns() []string { return r.table.header }

// Text gives a column's value, which is empty if the column or the value is missing.
func (r Row) Text(column string) string {
	if at, ok := r.table.columns[column]; ok && at < len(r.fields) {
		return r.fields[at]
	}
	return ""
}

// Has reports whether the row has a value in a column.
func (r Row) Has(column string) bool { return r.Text(column) != "" }

// Number gives a column's value as a finite number.
func (r Row) Number(column string) (float64, error) {
	text := r.Text(column)
	if t := r.table; t.separator != ',' {
		if hasComma := strings.Contains(text, ","); grouped.MatchString(text) && hasComma != t.decimalCommas && (!hasComma || t.separator != ';') {
			return 0, fmt.Errorf("%s is %q, whose mark may set off thousands or decimals; leave it out, or add a fourth decimal", column, text)
		}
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
	t := &table{required: required, wanted: slices.Concat(required, optional), each: each}
	text = t.skipPreamble(text)
	t.separator = separator(text)
	t.decimalCommas = t.separator != ',' && decimalComma.Match(text)
	records := newReader(text)
	for {
		fields, err := records.Read()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		line, _ := records.FieldPos(0)
		if err := t.add(Row{Line: line, fields: trim(fields), table: t}); err != nil {
			return fmt.Errorf("line %d: %w", line, err)
		}
	}
}

func newReader(text []byte) *csv.Reader {
	records := csv.NewReader(bytes.NewReader(text))
	records.Comma = separator(text)
	records.FieldsPerRecord = -1
	records.TrimLeadingSpace = records.Comma != '\t' // or it would swallow empty fields
	return records
}

// decode returns UTF-8 in which every line ends in LF.
func decode(r io.Reader) ([]byte, error) {
	limited := &io.LimitedReader{R: r, N: maxSize + 1}
	text, err := io.ReadAll(transform.NewReader(limited, textunicode.BOMOverride(encoding.Nop.NewDecoder())))
	if limited.N == 0 {
		return nil, fmt.Errorf("the table is larger than %d MiB", maxSize>>20)
	}
	switch {
	case bytes.HasPrefix(text, []byte("PK\x03\x04")) || bytes.HasPrefix(text, []byte("\xd0\xcf\x11\xe0")):
		return nil, errors.New("it is a workbook or an archive; save the table as CSV")
	case bytes.IndexByte(text[:min(len(text), 2)], 0) >= 0:
		return nil, errors.New("it looks like UTF-16 without a byte order mark; save the table as UTF-8")
	}
	return bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n")), err
}

// separator finds the first separator outside quotes.
func separator(text []byte) rune {
	quoted := false
	for _, c := range bytes.TrimSpace(text) {
		if c == '"' {
			quoted = !quoted
		} else if !quoted && (c == ',' || c == ';' || c == '\t' || c == '|') {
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

	separator     rune
	decimalCommas bool // some number has one beyond doubt

	header  []string // nil until it is read
	columns map[string]int
}

// skipPreamble blanks the lines above the header, provided that none of them could
// be a row: each is a comment, or has fewer values than a row needs.
func (t *table) skipPreamble(text []byte) []byte {
	rest, enough := text, max(len(t.required), 2)
	for number := range maxPreamble {
		line, after, _ := bytes.Cut(rest, []byte("\n"))
		if !bytes.HasPrefix(line, []byte("#")) {
			fields, _ := newReader(line).Read() // Read reports what is wrong, should the line be read again.
			values, known := 0, 0
			for _, field := range trim(fields) {
				if field != "" {
					values++
				}
				if slices.Contains(t.wanted, columnName(field)) {
					known++
				}
			}
			if known >= enough {
				return append(bytes.Repeat([]byte("\n"), number), rest...)
			} else if values >= enough {
				break
			}
		}
		rest = after
	}
	return text
}

// columnName reads "RTT (ms)" as rtt_ms.
func columnName(field string) string {
	words := strings.FieldsFunc(strings.ToLower(field), func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune("_-()[]", r) })
	return strings.Join(words, "_")
}

func (t *table) add(row Row) error {
	switch {
	case len(row.fields) == 0:
		return nil
	case t.header == nil:
		return t.readHeader(row.fields)
	case len(row.fields) > len(t.header):
		return fmt.Errorf("%d fields, but the header has %d (between commas, decimals take a point)", len(row.fields), len(t.header))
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
	t.columns = map[string]int{}
	for _, field := range fields {
		t.header = append(t.header, columnName(field))
	}
	for i, column := range t.wanted {
		switch at := slices.Index(t.header, column); {
		case at < 0 && i < len(t.required):
			return fmt.Errorf("no column %q in %.80q: the table must begin with the header %s", column, header, strings.Join(t.required, ","))
		case at < 0:
		case slices.Contains(t.header[at+1:], column):
			return fmt.Errorf("the header has two columns %q", column)
		default:
			t.columns[column] = at
		}
	}
	return nil
}
