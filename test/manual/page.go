// Package manual tests the project's Markdown pages.
//
// Without a build tag it checks that every link between pages leads somewhere.
// A test of internal/cli uses it to check every longhaul command line in them.
//
// With the tag operate it runs the pages' recipes as they are written:
//
//	go test -tags operate ./test/manual
//
// That needs Linux with unprivileged user namespaces, bash, ip and nsenter. A
// recipe is the sh blocks of a page or of one section, read like this:
//
//   - A comment line that names an address, as in "# on 10.0.1.1", moves to that
//     machine: a network namespace with its own home and working directory.
//   - A command that runs a node or the demo stays running, as in a terminal of
//     its own, and the next one starts when it has said that it is ready.
//   - Every other command must exit with 0. What export and source set holds
//     for the rest of that machine's commands.
//   - A closing comment "# prints X" is all that the command may print.
//   - After a closing comment "# prints a secret X", the word X in later commands
//     is replaced with what was printed, as a reader would paste it.
package manual

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"
)

// Page is what the tests need of a Markdown file.
type Page struct {
	Path string
	// Anchors are those that GitHub gives the headings.
	Anchors []string
	// Links are the destinations of links and images.
	Links []string
	Code  []Code
}

// Code is a block of code, or a span of it in a sentence or table.
type Code struct {
	// Section is the anchor of the heading above it.
	Section string
	// Language is that of a fenced block.
	Language string
	// Lines have their continuations joined.
	Lines []string
}

// ReadAll reads every page under root, but for those in hidden folders and test data.
func ReadAll(root string) (pages []Page, _ error) {
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != root && foreignFolder.MatchString(entry.Name()):
			return filepath.SkipDir
		case filepath.Ext(path) != ".md":
			return nil
		}
		page, err := Read(path)
		pages = append(pages, page)
		return err
	})
	return pages, err
}

var (
	foreignFolder = regexp.MustCompile(`^(\..*|testdata|node_modules|venv)$`)
	notInAnchor   = regexp.MustCompile(`[^\pL\pN _-]`)
	continuation  = regexp.MustCompile(`\\\n\s*`)
)

// Read reads one page.
func Read(path string) (Page, error) {
	page := Page{Path: path}
	source, err := os.ReadFile(path)
	if err != nil {
		return page, err
	}
	section, repeats := "", map[string]int{}
	add := func(language, code string) {
		page.Code = append(page.Code, Code{section, language, strings.Split(continuation.ReplaceAllString(code, ""), "\n")})
	}
	document := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	err = ast.Walk(document, func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if !entering {
			return ast.WalkContinue, nil
		}
		switch node := node.(type) {
		case *ast.Heading:
			plain := strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(words(node, source)), ""), " ", "-")
			if section = plain; repeats[plain] > 0 {
				section = fmt.Sprintf("%s-%d", plain, repeats[plain])
			}
			repeats[plain]++
			page.Anchors = append(page.Anchors, section)
		case *ast.Link:
			page.Links = append(page.Links, string(node.Destination))
		case *ast.Image:
			page.Links = append(page.Links, string(node.Destination))
		case *ast.CodeSpan:
			add("", strings.ReplaceAll(words(node, source), "\n", " "))
		case *ast.CodeBlock:
			add("", string(node.Lines().Value(source)))
		case *ast.FencedCodeBlock:
			add(string(node.Language(source)), string(node.Lines().Value(source)))
		}
		return ast.WalkContinue, nil
	})
	return page, err
}

// words is a node's text without its markup.
func words(node ast.Node, source []byte) string {
	if leaf, ok := node.(*ast.Text); ok {
		return string(leaf.Value(source))
	}
	var all strings.Builder
	for child := node.FirstChild(); child != nil; child = child.NextSibling() {
		all.WriteString(words(child, source))
	}
	return all.String()
}
