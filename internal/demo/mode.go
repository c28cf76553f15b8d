package demo

import "context"

// Mode is a way to start nodes and wire them together.
type Mode interface {
	// Name is the mode's name on the command line.
	Name() string
	// plan lists the nodes for the given regions, and those of an earlier run.
	plan(regions []string, earlier []NodeSpec) ([]NodeSpec, error)
	// command is a node's command line, less its directory, region and addresses.
	// It is asked before each start.
	command(ctx context.Context, n *Node) (args, env []string, err error)
	// start starts one node of a demo that is up.
	start(ctx context.Context, n *Node) error
	// bringUp starts the nodes and, unless an earlier run did, wires them. An
	// earlier run may have been interrupted anywhere.
	bringUp(ctx context.Context, d *Demo, wired bool) error
}
