package cli

import (
	"errors"
	"math"
	"strings"

	"github.com/dustin/go-humanize"
)

// byteSize is a number of bytes. As a flag it reads 4096, 64KiB or 1.5GB.
type byteSize int64

func (b *byteSize) Set(s string) error {
	if strings.Contains(s, ",") { // ParseBytes would read 1,5GB as 15GB.
		return errors.New("want a size without a comma, such as 1.5GB or 1500MB")
	}
	n, err := humanize.ParseBytes(s)
	if err != nil || n > math.MaxInt64 {
		return errors.New("want a size such as 4096, 512MiB or 20GB")
	}
	*b = byteSize(n)
	return nil
}

func (b byteSize) String() string {
	if b == 0 {
		return "0" // which the help text knows as "no default"
	}
	return humanize.IBytes(uint64(b))
}

func (*byteSize) Type() string { return "size" }
