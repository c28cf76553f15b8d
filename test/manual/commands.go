package manual

import (
	"regexp"
	"strings"
)

var (
	// program finds longhaul where a shell would take it for a command.
	program = regexp.MustCompile(`(?:^\s*(?:\$ )?|[|;&] |\$\()(?:(?:sudo(?: -u \S+)?|\w+=\S*) )*(?:go run \./cmd/|\./)?longhaul(?: |$)`)
	// word is a word of the shell, with any quotes and substitutions in it.
	word = regexp.MustCompile(`(?:"[^"]*"|'[^']*'|\$\([^)]*\)|[^\s"')])+|\)`)
	// lastWord ends a command's arguments.
	lastWord = regexp.MustCompile(`^(\d?[<>]|[|;&#)])`)
)

// Invocations returns the arguments of each longhaul command in a line of code,
// also of those in pipes and substitutions. Quotes stay.
func Invocations(line string) (all [][]string) {
	for _, at := range program.FindAllStringIndex(line, -1) {
		args := []string{}
		for _, arg := range word.FindAllString(line[at[1]:], -1) {
			if lastWord.MatchString(arg) {
				break
			}
			arg, last := strings.CutSuffix(arg, ";")
			if args = append(args, arg); last {
				break
			}
		}
		all = append(all, args)
	}
	return all
}
