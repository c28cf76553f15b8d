package sheet

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func read(text string) (rows []string, err error) {
	err = Read(strings.NewReader(text), []string{"name", "price"}, []string{"note"}, func(row Row) error {
		price, err := row.Number("price")
		rows = append(rows, fmt.Sprintf("%s %v %s", row.Text("name"), price, row.Text("note")))
		return err
	})
	return rows, err
}

func TestTablesAsPeopleSaveThem(t *testing.T) {
	const plain = "name,note,price\na,,1.5\nb,x,2\n"
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	require.NoError(t, err)
	for _, text := range []string{
		plain, wide, "\ufeff" + plain,
		"\r\n \r\nName , NOTE, Price\r\n\r\n a,, 1.5,,\r\n,,\r\nb,x,2",
		strings.ReplaceAll(plain, "\n", "\r"), strings.ReplaceAll(plain, ",", "|"),
		"Prices,,\n# exported, today; \"by\" me\n\n" + plain,
		"sep=;\r\n" + strings.ReplaceAll(plain, ",", ";"),
		"name;note;price\na;;1,500\nb;x;2\n",
		"name\tnote\tprice\na\t\t1,500\nb\tx\t2,0\n",
		"name;note;price\na;;1,5\nb;x;2\n",
		"name\tnote\tprice\na\t\t1.5\nb\tx\t2\n",
		"\"x;y\",price,name,note\n0,\"1.5\",a\n0,2,b,x\n",
	} {
		rows, err := read(text)
		require.NoError(t, err, "%q", text)
		require.Equal(t, []string{"a 1.5 ", "b 2 x"}, rows, "%q", text)
	}
}

func TestErrorsNameLineAndCause(t *testing.T) {
	for text, want := range map[string]string{
		"a,1\n":                        `line 1: no column "name"`,
		"name,price,note,Note\n":       `line 1: the header has two columns "note"`,
		"a,1\nname,price\nb,2\n":       `line 1: no column "name"`,
		"Title\r\rname,price\ra\r":     "line 4: no value for price",
		"name\tprice\na\t1,500\n":      "thousands or decimals",
		"name;price\na;1.500\nb;0,5\n": `line 2: price is "1.500", whose mark`,
		"PK\x03\x04":                   "save the table as CSV",
		"n\x00a\x00":                   "UTF-16 without",
		"name,price\n\na\n":            "line 3: no value for price",
		"name,price\na,1,5\n":          "line 2: 3 fields",
		"name,price\na,\"1,500\"\n":    `line 2: price is "1,500"`,
		"name;price\na;1.500,5\n":      `line 2: price is "1.500,5"`,
		"name,price\na,Inf\n":          `line 2: price is "Inf"`,
		"name,price\n\xe9,1\n":         "line 2: name is",
	} {
		_, err := read(text)
		require.ErrorContains(t, err, want)
	}
}
