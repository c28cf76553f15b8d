package catalog

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/longhaul-mq/longhaul/internal/names"
)

// AnyRegion stands for every region that has no price of its own.
const AnyRegion = "*"

// What is assumed where no price is set, in dollars: about the large clouds' list prices.
const (
	DefaultCompute = 0.04
	DefaultStorage = 0.08
	DefaultEgress  = 0.02
)

const (
	// maxPrices is enough for every pair of 70 regions, and fits one write to etcd.
	maxPrices = 5200
	maxPrice  = 1e6
	pricesKey = "cluster"
)

// ErrPrice is a price that cannot be set.
var ErrPrice = errors.New("invalid price")

// Prices are those that were set, in dollars, by region or AnyRegion. They may name
// regions that have no node yet. The zero value has the defaults everywhere.
type Prices struct {
	// Compute is for a core and an hour.
	Compute map[string]float64 `json:"compute,omitempty"`
	// Storage is for a GB and a month.
	Storage map[string]float64 `json:"storage,omitempty"`
	// Egress is for a GB, by the region that it leaves and then the one it enters.
	Egress map[string]map[string]float64 `json:"egress,omitempty"`
}

// ComputeIn is the price of a core-hour in a region.
func (p *Prices) ComputeIn(region string) float64 { return priceIn(p.Compute, region, DefaultCompute) }

// StorageIn is the price of a GB-month in a region.
func (p *Prices) StorageIn(region string) float64 { return priceIn(p.Storage, region, DefaultStorage) }

// EgressBetween is the price of sending a GB. The sender's prices come before those
// of AnyRegion, and within a region it is free.
func (p *Prices) EgressBetween(from, to string) float64 {
	if from == to {
		return 0
	}
	return priceIn(p.Egress[from], to, priceIn(p.Egress[AnyRegion], to, DefaultEgress))
}

func priceIn(prices map[string]float64, region string, otherwise float64) float64 {
	if price, ok := prices[region]; ok {
		return price
	} else if price, ok := prices[AnyRegion]; ok {
		return price
	}
	return otherwise
}

// PriceKind says what a price is for.
type PriceKind string

// The kinds of price.
const (
	Compute PriceKind = "compute"
	Storage PriceKind = "storage"
	Egress  PriceKind = "egress"
)

// PriceChange sets one price or, with no Dollars, removes it.
type PriceChange struct {
	Kind   PriceKind `json:"kind"`
	Region string    `json:"region"`
	// To is only for Egress, where "" means AnyRegion.
	To      string   `json:"to,omitempty"`
	Dollars *float64 `json:"dollars"`
}

// Check refuses a change that makes no sense.
func (c PriceChange) Check() error {
	switch {
	case c.Kind != Compute && c.Kind != Storage && c.Kind != Egress:
		return fmt.Errorf("%w: the kind is compute, storage or egress, not %.40q", ErrPrice, c.Kind)
	case c.Kind != Egress && c.To != "":
		return fmt.Errorf("%w: only egress has a destination, %s has none", ErrPrice, c.Kind)
	case c.Dollars != nil && (math.IsNaN(*c.Dollars) || *c.Dollars < 0 || *c.Dollars > maxPrice):
		return fmt.Errorf("%w: %s must be from 0 to %.0f dollars, not %v", ErrPrice, c.Kind, maxPrice, *c.Dollars)
	case c.To == c.Region && c.To != AnyRegion && c.To != "":
		return fmt.Errorf("%w: egress is between two regions, and both are %.80q", ErrPrice, c.To)
	}
	if c.To != "" && c.To != AnyRegion {
		if err := names.Check("region", c.To); err != nil {
			return err
		}
	}
	if c.Region == AnyRegion {
		return nil
	}
	return names.Check("region", c.Region)
}

func (p *Prices) apply(c PriceChange) {
	switch c.Kind {
	case Compute:
		p.Compute = withPrice(p.Compute, c.Region, c.Dollars)
	case Storage:
		p.Storage = withPrice(p.Storage, c.Region, c.Dollars)
	case Egress:
		if p.Egress == nil {
			p.Egress = map[string]map[string]float64{}
		}
		if c.To == "" {
			c.To = AnyRegion
		}
		if p.Egress[c.Region] = withPrice(p.Egress[c.Region], c.To, c.Dollars); len(p.Egress[c.Region]) == 0 {
			delete(p.Egress, c.Region)
		}
	}
}

func withPrice(prices map[string]float64, region string, dollars *float64) map[string]float64 {
	if dollars == nil {
		delete(prices, region)
		return prices
	}
	if prices == nil {
		prices = map[string]float64{}
	}
	prices[region] = *dollars
	return prices
}

// Prices returns the cluster's prices, which must not be changed, and a revision that
// differs whenever they do. It reads only the cache.
func (c *Catalog) Prices() (prices Prices, revision int64) {
	item, _ := c.prices.Get(pricesKey)
	return item.Value, item.Revision
}

// ChangePrices makes all the changes or none. With replace, all other prices are removed.
func (c *Catalog) ChangePrices(ctx context.Context, changes []PriceChange, replace bool) (Prices, error) {
	for _, change := range changes {
		if err := change.Check(); err != nil {
			return Prices{}, err
		}
	}
	return c.prices.Update(ctx, pricesKey, func(p *Prices, _ bool) error {
		if replace {
			*p = Prices{}
		}
		for _, change := range changes {
			p.apply(change)
		}
		count := len(p.Compute) + len(p.Storage)
		for _, row := range p.Egress {
			count += len(row)
		}
		if count > maxPrices {
			return fmt.Errorf("%w: that makes %d prices, and a cluster keeps at most %d; use %s for the usual price", ErrPrice, count, maxPrices, AnyRegion)
		}
		return nil
	})
}
