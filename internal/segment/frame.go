package segment

// inlineBody is the size up to which a body is cheaper to copy than to refer to.
const inlineBody = 2 << 10

// Frame builds a message of records. It copies the small pieces and refers to
// the large ones. Its Coder runs on from one message to the next.
type Frame struct {
	coder Coder
	parts [][]byte
	// small holds the copied pieces; those from cut on are not in parts yet.
	small []byte
	cut   int
	size  int
}

// Parts writes records as the pieces of one message, which a new Coder reads.
func Parts(records []Record) [][]byte {
	var f Frame
	for i := range records {
		f.small = f.coder.appendHeader(f.small, &records[i])
		f.addBody(records[i].Body)
	}
	return f.Parts()
}

// Add writes an Append.
func (f *Frame) Add(a *Append) {
	f.small = f.coder.AppendRequest(f.small, a)
	f.addBody(a.Record.Body)
}

func (f *Frame) addBody(body []byte) {
	f.size += len(body)
	if len(body) <= inlineBody {
		f.small = append(f.small, body...)
		return
	}
	f.parts = append(f.parts, f.small[f.cut:], body)
	f.cut = len(f.small)
}

// Size is the bytes of the bodies in the message.
func (f *Frame) Size() int { return f.size }

// Parts returns the message's pieces, which are valid until Reset.
func (f *Frame) Parts() [][]byte { return append(f.parts, f.small[f.cut:]) }

// Reset starts the next message.
func (f *Frame) Reset() {
	clear(f.parts)
	f.parts, f.small, f.cut, f.size = f.parts[:0], f.small[:0], 0, 0
}
