package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/forecast"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/navigator"
	"github.com/longhaul-mq/longhaul/internal/pilot"
	"github.com/longhaul-mq/longhaul/internal/scheduler"
)

// Map is the cluster as it was last planned for.
type Map struct {
	Version uint64 `json:"version"`
	// Leader is the node that plans, and Planned when it last did.
	Leader  string      `json:"leader"`
	Planned time.Time   `json:"planned"`
	Paused  bool        `json:"paused"`
	Regions []MapRegion `json:"regions"`
	Nodes   []MapNode   `json:"nodes"`
	Paths   []MapPath   `json:"paths"`
	// ActiveTopics are those that are or lately were in use, and Totals is about them.
	ActiveTopics int              `json:"active_topics"`
	Totals       navigator.Totals `json:"totals"`
	// WaitingMoves are worth making, and held back for now.
	WaitingMoves int             `json:"waiting_moves"`
	Pins         int             `json:"pins"`
	Forecast     forecast.Status `json:"forecast"`
}

// MapRegion is a region's brokers, its clients' demand, and its prices in dollars.
type MapRegion struct {
	Name          string         `json:"name"`
	Brokers       int            `json:"brokers"`
	BrokersNeeded int            `json:"brokers_needed"`
	Stores        int            `json:"stores"`
	Published     navigator.Rate `json:"published"`
	Consumed      navigator.Rate `json:"consumed"`
	Compute       float64        `json:"compute_per_core_hour"`
	Storage       float64        `json:"storage_per_gb_month"`
}

// MapNode is a broker.
type MapNode struct {
	Name   string `json:"name"`
	Region string `json:"region"`
	// Closed says why it takes no topics, and is empty if it does.
	Closed   string              `json:"closed"`
	Capacity navigator.Resources `json:"capacity"`
	Used     navigator.Resources `json:"used"`
	// Starved is the share of the time that it waits for a CPU.
	Starved      float64 `json:"starved"`
	Topics       int     `json:"topics"`
	ActiveTopics int     `json:"active_topics"`
}

// MapPath is the network from one region to another.
type MapPath struct {
	From string `json:"from"`
	To   string `json:"to"`
	navigator.Path
	// Flow is the bytes a second that it carries now.
	Flow   float64 `json:"flow"`
	Egress float64 `json:"egress_per_gb"`
}

// Explanation says why a topic is where it is. A partitioned one has no owner or
// candidates of its own.
type Explanation struct {
	navigator.Explanation
	Pin navigator.Pin `json:"pin,omitzero"`
	// LastMove is nil if the log of moves has none.
	LastMove   *scheduler.Moved `json:"last_move,omitempty"`
	Partitions []Explanation    `json:"partitions,omitempty"`
	// Unlisted counts the partitions beyond those.
	Unlisted int `json:"unlisted,omitempty"`
}

// Route ranks the regions for a new consumer of a topic.
type Route struct {
	Topic names.Topic `json:"topic"`
	// Region is the best, and the URLs are those of a broker there. They are empty if
	// every region is ruled out. A topic that has no owner yet has no Stops.
	Region        string           `json:"region"`
	ServiceURL    string           `json:"service_url"`
	ServiceURLTLS string           `json:"service_url_tls,omitempty"`
	Stops         []navigator.Stop `json:"regions"`
}

// Prices are those that were set, and the regions that have nodes.
type Prices struct {
	catalog.Prices
	Regions []string `json:"regions"`
}

// PriceChanges are made together. With Replace, all other prices are removed.
type PriceChanges struct {
	Changes []catalog.PriceChange `json:"changes"`
	Replace bool                  `json:"replace,omitempty"`
}

const mapPath = own + "/map"

func mapTopicPath(topic names.Topic) string { return mapPath + ownTopicPath(topic)[len(own):] }

// Map returns the map.
func (c *Client) Map(ctx context.Context) (Map, error) { return get[Map](ctx, c, mapPath) }

// Plan says which topics would move, after the edits of navigator.WhatIf. It moves none.
func (c *Client) Plan(ctx context.Context, whatIfs ...string) (pilot.Plan, error) {
	return get[pilot.Plan](ctx, c, mapPath+"/plan?"+url.Values{"what_if": whatIfs}.Encode())
}

// Explain says why a topic is where it is.
func (c *Client) Explain(ctx context.Context, topic names.Topic) (Explanation, error) {
	return get[Explanation](ctx, c, mapTopicPath(topic)+"/explain")
}

// Route ranks the regions for a new consumer of a topic.
func (c *Client) Route(ctx context.Context, topic names.Topic) (Route, error) {
	return get[Route](ctx, c, mapTopicPath(topic)+"/route")
}

// Moves returns up to count of the latest moves, the newest first: those of a topic
// and its partitions, or with "" of all.
func (c *Client) Moves(ctx context.Context, topic names.Topic, count int) ([]scheduler.Moved, error) {
	path := mapPath
	if topic != "" {
		path = mapTopicPath(topic)
	}
	return get[[]scheduler.Moved](ctx, c, path+"/moves?count="+strconv.Itoa(count))
}

// PauseScheduler stops planned moves.
func (c *Client) PauseScheduler(ctx context.Context) error {
	return c.call(ctx, http.MethodPost, mapPath+"/pause", nil, nil)
}

// ResumeScheduler undoes PauseScheduler.
func (c *Client) ResumeScheduler(ctx context.Context) error {
	return c.call(ctx, http.MethodPost, mapPath+"/resume", nil, nil)
}

// Pins lists the pinned topics.
func (c *Client) Pins(ctx context.Context) ([]scheduler.Pinned, error) {
	return get[[]scheduler.Pinned](ctx, c, mapPath+"/pins")
}

// Pin holds a topic on a node or in a region.
func (c *Client) Pin(ctx context.Context, topic names.Topic, pin navigator.Pin) error {
	return c.call(ctx, http.MethodPut, mapTopicPath(topic)+"/pin", pin, nil)
}

// Unpin removes a topic's pin, if it has one.
func (c *Client) Unpin(ctx context.Context, topic names.Topic) error {
	return c.call(ctx, http.MethodDelete, mapTopicPath(topic)+"/pin", nil, nil)
}

// Prices returns the cluster's prices.
func (c *Client) Prices(ctx context.Context) (Prices, error) {
	return get[Prices](ctx, c, mapPath+"/prices")
}

// ChangePrices returns the prices as they are after the changes.
func (c *Client) ChangePrices(ctx context.Context, changes PriceChanges) (prices Prices, err error) {
	err = c.call(ctx, http.MethodPatch, mapPath+"/prices", changes, &prices)
	return prices, err
}
