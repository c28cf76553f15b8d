package budget

import (
	"context"
	"io"
)

// freeIntake is how much of a message is read without asking.
const freeIntake = 4 << 10

// Intake reads one message from a client, and takes memory before its bytes come.
// If their number is unknown it asks in steps, and last for the most that there may be.
type Intake struct {
	Context context.Context
	Account *Account
	Source  io.Reader
	// Most bounds the message's size, and Known says that it is just that.
	Most  int
	Known bool
	// Copies is how many times its size the reader holds of the message.
	Copies int

	read, paid int
}

// Read implements io.Reader. The account is excused once the message has arrived.
func (in *Intake) Read(p []byte) (int, error) {
	covered := max(in.paid, freeIntake)
	if in.read >= covered && covered < in.Most {
		if covered *= 16; in.Known || covered > Stride*16 || covered > in.Most {
			covered = in.Most
		}
		if err := in.Account.Take(in.Context, (covered-in.paid)*in.Copies); err != nil {
			return 0, err
		}
		in.paid = covered
	}
	if covered < in.Most {
		p = p[:min(len(p), covered-in.read)]
	}
	in.Account.Excuse(false)
	n, err := in.Source.Read(p[:min(len(p), 4*Stride)])
	in.Account.Arrived(n)
	if in.read += n; err != nil {
		in.Account.Excuse(true)
		if in.read < in.paid {
			in.Account.Add((in.read - in.paid) * in.Copies)
			in.paid = in.read
		}
	}
	return n, err
}
