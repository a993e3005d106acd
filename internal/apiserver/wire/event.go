package wire

import (
	"encoding/binary"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
)

// StreamType returns the Content-Type of a watch.
func (m Media) StreamType() string {
	if m == Protobuf {
		return string(m) + ";stream=watch"
	}
	return string(JSON)
}

// AppendEvent appends one watch event about a bare object. On a byte stream it must be framed;
// a WebSocket has frames of its own.
func (m Media) AppendEvent(b []byte, change watch.EventType, kind schema.GroupVersionKind, bare []byte, framed bool) []byte {
	if m != Protobuf {
		b = append(append(append(b, `{"type":"`...), change...), `","object":`...)
		return append(append(b, bare...), "}\n"...)
	}
	var scratch [128]byte
	envelope := appendEnvelope(scratch[:0], kind, len(bare))
	object := len(envelope) + len(bare) + len(envelopeEnd)
	if framed {
		b = binary.BigEndian.AppendUint32(b, uint32(fieldSize(len(change))+fieldSize(fieldSize(object))))
	}
	b = append(appendField(b, 1, len(change)), change...)
	b = appendField(appendField(b, 2, fieldSize(object)), 1, object)
	return append(append(append(b, envelope...), bare...), envelopeEnd...)
}
