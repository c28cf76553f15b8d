package auth

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// rereadAfter is how long a file is trusted not to have changed.
	rereadAfter = time.Second
	maxFile     = 16 << 20
)

// followed is what some files hold. They are read again when the value is used,
// at most once a second. While they do not parse, as between the writing of a
// certificate and of its key, the last good value stays.
type followed[T any] struct {
	paths  []string
	parse  func(contents ...[]byte) (T, error)
	logger *slog.Logger

	mu       sync.Mutex
	value    T
	contents [][]byte
	read     time.Time
	trouble  string
}

func follow[T any](logger *slog.Logger, parse func(...[]byte) (T, error), paths ...string) (*followed[T], error) {
	f := &followed[T]{paths: paths, parse: parse, logger: logger}
	return f, f.reread()
}

func (f *followed[T]) get() T {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.read) < rereadAfter {
		return f.value
	}
	if err := f.reread(); err == nil {
		f.trouble = ""
	} else if err.Error() != f.trouble {
		f.trouble = err.Error()
		f.logger.Warn("a changed file cannot be used, so what it held before still applies", "error", err)
	}
	return f.value
}

func (f *followed[T]) reread() (err error) {
	f.read = time.Now()
	contents := make([][]byte, len(f.paths))
	for i, path := range f.paths {
		if contents[i], err = readFile(path); err != nil {
			return err
		}
	}
	if slices.EqualFunc(contents, f.contents, bytes.Equal) {
		return nil
	}
	value, err := f.parse(contents...)
	if err != nil {
		return fmt.Errorf("%s: %w", strings.Join(f.paths, " and "), err)
	}
	f.value, f.contents = value, contents
	return nil
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxFile+1))
	if len(content) > maxFile {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxFile>>20)
	}
	return content, err
}

// ReadText returns a text file as UTF-8, without its byte order mark and the
// space around it.
func ReadText(path string) (string, error) {
	content, err := readFile(path)
	return string(bytes.TrimSpace(decoded(content))), err
}

// decoded drops a byte order mark, and turns the UTF-16 that one announces into UTF-8.
func decoded(content []byte) []byte {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	if err != nil {
		return content
	}
	return text
}
