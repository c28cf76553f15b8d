package demo

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/wan"
)

// star has round trips from its hub to every other region, and no others.
func star(hub string, others ...string) *wan.Table {
	table := new(wan.Table)
	for _, region := range others {
		table.Set(hub, region, 10*time.Millisecond)
	}
	return table
}

func TestUnusableRegionsAreRefused(t *testing.T) {
	for want, options := range map[string]Options{
		"1 to 10 regions, not 11; pick some of a, b": {RoundTrips: star("a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k")},
		"a link takes two regions":                   {Regions: []string{"east"}},
		`"north" is not one of east, central`:        {Regions: []string{"east", "north"}},
		"no round trip between b and c":              {RoundTrips: star("a", "b", "c")},
		`"A" is named twice`:                         {RoundTrips: star("a", "A")},
		`region "../b" must be`:                      {RoundTrips: star("a", "../b")},
	} {
		options.DataDir, options.Mode = t.TempDir(), Linked{}
		_, err := Start(t.Context(), options)
		require.ErrorIs(t, err, ErrRegions)
		require.ErrorContains(t, err, want)
	}
}

func TestLayoutResumesAndMovesOffBusyPorts(t *testing.T) {
	dir := t.TempDir()
	first, err := planLayout(Options{DataDir: dir, Mode: Linked{}, RoundTrips: star("aws:EU_1", "b")})
	require.NoError(t, err)
	require.Equal(t, "aws-eu-1-1.localhost", first.Nodes[0].peerHost())
	require.NoError(t, first.save(dir))

	taken := first.Nodes[1].PeerPort
	busy, err := net.Listen("tcp", loopback(taken))
	require.NoError(t, err)
	defer busy.Close()
	second, err := planLayout(Options{DataDir: dir, Mode: Linked{}})
	require.NoError(t, err)
	require.Equal(t, first.RoundTrips, second.RoundTrips)
	require.Equal(t, first.Nodes[0], second.Nodes[0])
	require.NotEqual(t, taken, second.Nodes[1].PeerPort)
	require.Equal(t, []int{taken}, second.Nodes[1].FormerPeerPorts)

	_, err = planLayout(Options{DataDir: dir, Mode: Linked{}, RoundTrips: star("b", "c")})
	require.ErrorContains(t, err, "holds a linked demo of aws:EU_1, b")
}

func TestANodeThatCannotStartSaysWhy(t *testing.T) {
	dir := t.TempDir()
	binary := filepath.Join(dir, "broken")
	require.NoError(t, os.WriteFile(binary, []byte("#!/bin/sh\necho out of anchors >&2\nexit 3\n"), 0o700))
	for range 2 { // The first failure must release the directory.
		_, err := Start(t.Context(), Options{Binary: binary, DataDir: dir, Mode: Linked{}})
		require.ErrorContains(t, err, fmt.Sprintf("node west-1 ended before it was ready (exit status 3); the end of %s:\nout of anchors",
			filepath.Join(dir, "logs", "west-1.log")))
	}
}
