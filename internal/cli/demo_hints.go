package cli

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/demo/screen"
	"github.com/longhaul-mq/longhaul/internal/demo/traffic"
)

// demoHints gives commands that work as typed in another terminal.
func demoHints(cmd *cobra.Command, binary string, d *demo.Demo, flags demoFlags) []screen.Hint {
	program := programAsTyped(binary)
	from, to := demoEnds(d)
	act := func(action demo.Action, regions ...string) string {
		words := []string{program, "demo", string(action)}
		if cmd.Flag("data-dir").Value.String() != "" {
			words = append(words, "--data-dir", shellWord(d.DataDir()))
		} else if !isStretched(d) {
			words = append(words, "--mode", d.Mode().Name())
		}
		if strings.HasPrefix(from.Region, "-") || strings.HasPrefix(to.Region, "-") {
			words = append(words, "--")
		}
		for _, region := range regions {
			words = append(words, shellWord(region))
		}
		return strings.Join(words, " ")
	}
	if flags.day > 0 {
		return []screen.Hint{
			{Command: fmt.Sprintf("%s map moves --url %s", program, to.AdminURL)},
			{Command: fmt.Sprintf("%s map explain %s --url %s", program, traffic.Topic, to.AdminURL)},
			{Command: act(demo.ActionAdd, from.Region), Effect: "a new broker joins"},
			{Command: act(demo.ActionStarve, from.Name), Effect: "it sheds its topics"},
		}
	}
	if isStretched(d) {
		return stretchedHints(program, d, act)
	}
	if isHub(d) {
		return []screen.Hint{
			{Command: act(demo.ActionCut, to.Region), Effect: "it goes on selling"},
			{Command: act(demo.ActionHeal, to.Region), Effect: "the totals catch up"},
			{Command: act(demo.ActionKill, from.Region), Effect: "SIGKILL, mid-stream"},
			{Command: act(demo.ActionStart, from.Region), Effect: "no sale is lost"},
			{Command: fmt.Sprintf("%s consume %s --url %s", program, traffic.TotalsTopic, to.AdminURL)},
			{Command: fmt.Sprintf("%s link verify public/default --url %s", program, from.AdminURL)},
		}
	}
	return []screen.Hint{
		{Command: act(demo.ActionCut, from.Region, to.Region), Effect: "watch the lag grow"},
		{Command: act(demo.ActionHeal, from.Region, to.Region), Effect: "and the backlog drain"},
		{Command: act(demo.ActionKill, to.Region), Effect: "SIGKILL, mid-stream"},
		{Command: act(demo.ActionStart, to.Region), Effect: "nothing is lost"},
		{Command: fmt.Sprintf("echo hi | %s produce chat --url %s", program, from.AdminURL)},
		{Command: fmt.Sprintf("%s consume chat --url %s", program, to.AdminURL)},
	}
}

func stretchedHints(program string, d *demo.Demo, act func(demo.Action, ...string) string) (hints []screen.Hint) {
	from, to := demoEnds(d)
	victim, asked := from.Region, to
	switch nodes := d.Nodes(); len(d.Regions()) {
	case 1:
		victim, asked = from.Name, nodes[len(nodes)-1]
	case 2: // Without a third region, etcd cannot do without the first.
		victim, asked = to.Region, from
	}
	hints = []screen.Hint{
		{Command: act(demo.ActionKill, victim), Effect: "SIGKILL: nothing is lost"},
		{Command: act(demo.ActionStart, victim), Effect: "its copies catch up"},
	}
	if len(d.Regions()) > 1 {
		hints = append(hints, screen.Hint{Command: act(demo.ActionCut, victim), Effect: "cut it off, until demo heal"})
	}
	return append(hints,
		screen.Hint{Command: fmt.Sprintf("%s topic where %s --url %s", program, traffic.Topic, asked.AdminURL)},
		screen.Hint{Command: fmt.Sprintf("%s map --url %s", program, asked.AdminURL)})
}

// programAsTyped is a shell command that runs this program from any directory.
func programAsTyped(binary string) string {
	if builtByGoRun(binary) {
		if source, err := filepath.Abs("cmd/longhaul"); err == nil {
			if _, err := os.Stat(source); err == nil {
				return "go -C " + shellWord(source) + " run ."
			}
		}
	} else if name := os.Args[0]; name == filepath.Base(name) {
		if _, err := exec.LookPath(name); err == nil {
			return shellWord(name)
		}
	}
	return shellWord(binary)
}

// goRunDirectory matches where `go run` leaves what it builds: in its work
// directory the first time, and in the build cache from then on.
var goRunDirectory = regexp.MustCompile(`/go-build\d+/b\d+/exe$|/[0-9a-f]{64}-d$`)

func builtByGoRun(binary string) bool { return goRunDirectory.MatchString(filepath.Dir(binary)) }

// cancelWithParent cancels once the parent process is gone. Whoever kills
// `go run` means the demo, but the go command does not pass signals on.
func cancelWithParent(ctx context.Context, cancel func()) {
	defer cancel()
	for parent := os.Getppid(); parent == os.Getppid() && ctx.Err() == nil; {
		time.Sleep(200 * time.Millisecond)
	}
}

var plainShellWord = regexp.MustCompile(`^[\w./:-]+$`)

func shellWord(word string) string {
	if plainShellWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
