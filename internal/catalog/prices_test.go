package catalog_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/catalog"
)

func TestTheMostSpecificPriceHolds(t *testing.T) {
	c := open(t)
	price := func(kind catalog.PriceKind, region, to string, dollars float64) catalog.PriceChange {
		return catalog.PriceChange{Kind: kind, Region: region, To: to, Dollars: &dollars}
	}
	change := func(replace bool, changes ...catalog.PriceChange) *catalog.Prices {
		_, err := c.ChangePrices(t.Context(), changes, replace)
		require.NoError(t, err)
		p, _ := c.Prices()
		return &p
	}
	p := change(false, price(catalog.Compute, "west", "", 0), price(catalog.Storage, "*", "", 1),
		price(catalog.Egress, "east", "", 2), price(catalog.Egress, "east", "west", 3), price(catalog.Egress, "*", "north", 4))
	require.Equal(t, []float64{0, catalog.DefaultCompute, 1}, []float64{p.ComputeIn("west"), p.ComputeIn("east"), p.StorageIn("east")})
	require.Equal(t, []float64{3, 2, 4, catalog.DefaultEgress, 0}, []float64{p.EgressBetween("east", "west"),
		p.EgressBetween("east", "north"), p.EgressBetween("west", "north"), p.EgressBetween("west", "east"), p.EgressBetween("east", "east")})

	_, before := c.Prices()
	for _, bad := range []catalog.PriceChange{
		price("rent", "east", "", 1), price(catalog.Compute, "east", "west", 1), price(catalog.Compute, "", "", 1), price(catalog.Compute, "a/b", "", 1),
		price(catalog.Egress, "east", "east", 1), price(catalog.Storage, "east", "", -1), price(catalog.Storage, "east", "", math.NaN()),
	} {
		_, err := c.ChangePrices(t.Context(), []catalog.PriceChange{price(catalog.Compute, "east", "", 9), bad}, true)
		require.Error(t, err, "%+v", bad)
	}
	_, after := c.Prices()
	require.Equal(t, before, after)

	require.Equal(t, 2.0, change(false, catalog.PriceChange{Kind: catalog.Egress, Region: "east", To: "west"}).EgressBetween("east", "west"))
	require.Equal(t, &catalog.Prices{}, change(true))
}
