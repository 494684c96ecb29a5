package connect

import (
	"bytes"
	"errors"
	"io"
	"testing"
)

func FuzzReceive(f *testing.F) {
	for _, seed := range []string{"", "\x00\x00\x00\x00\x02{}", "\x00\x00\x00\x00\x09{}", "\x01\x00\x00\x00\x02{}", "\x00\xff\xff\xff\xff", "\x00\x00\x00\x00\x01["} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		_, err := Receive[struct{ Data []byte }](bytes.NewReader(body))
		if ended := errors.Is(err, io.EOF); ended != (len(body) == 0) || err != nil && !ended && describe(err).Code != InvalidArgument {
			t.Errorf("%q gives %v", body, err)
		}
	})
}

func TestAMessageComesBackFromItsFrame(t *testing.T) {
	type message struct{ Data []byte }
	var stream bytes.Buffer
	if err := (&Sender{out: &stream}).Send(message{[]byte("\x00\xff")}); err != nil {
		t.Fatal(err)
	}
	if got, err := Receive[message](&stream); string(got.Data) != "\x00\xff" || err != nil || stream.Len() > 0 {
		t.Errorf("got %q, %v, and %d bytes are left", got.Data, err, stream.Len())
	}
}
