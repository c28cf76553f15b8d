package cli

import "github.com/longhaul-mq/longhaul/internal/wan"

// bandwidth is in bytes a second. As a flag it reads 500mbit or 2.5gbit.
type bandwidth float64

func (b *bandwidth) Set(s string) error {
	rate, err := wan.ParseRate(s)
	*b = bandwidth(rate) / 8
	return err
}

func (b bandwidth) String() string {
	if b == 0 {
		return "0" // which the help text knows as "no default"
	}
	return wan.Rate(b * 8).String()
}

func (*bandwidth) Type() string { return "rate" }
