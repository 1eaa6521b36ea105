package service

import (
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// countJSONItems counts the members of objects and the elements of arrays, and an
// empty object or array as one. It stops just past MaxRequestItems, and leaves syntax to the decoder.
func countJSONItems(text []byte) int {
	items := 0
	inString := false
	for i := 0; i < len(text) && items <= MaxRequestItems; i++ {
		switch text[i] {
		case '"':
			inString = !inString
		case '\\':
			i++
		case '{', '[', ',':
			if !inString {
				items++
			}
		}
	}
	return items
}

// countProtoItems counts the nested messages and the elements of lists and maps.
// It stops past MaxRequestItems, and at a mistake, which it leaves to the decoder.
func countProtoItems(encoded []byte, kind protoreflect.MessageDescriptor) int {
	var counter protoCounter
	counter.addMessage(encoded, kind, protowire.DefaultRecursionLimit)
	return counter.items
}

type protoCounter struct{ items int }

func (c *protoCounter) addMessage(encoded []byte, kind protoreflect.MessageDescriptor, levelsLeft int) {
	for len(encoded) > 0 && c.items <= MaxRequestItems && levelsLeft > 0 {
		number, wireType, size := protowire.ConsumeField(encoded)
		if size < 0 {
			return
		}
		var content []byte
		if wireType == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(encoded)
			content, _ = protowire.ConsumeBytes(encoded[tagSize:])
		}
		encoded = encoded[size:]

		field := kind.Fields().ByNumber(number)
		switch {
		case field == nil:
		case field.Message() != nil:
			c.items++
			c.addMessage(content, field.Message(), levelsLeft-1)
		case field.IsPacked():
			c.items += max(1, len(content)) // each byte may be an element
		case field.IsList():
			c.items++
		}
	}
}
