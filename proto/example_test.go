package spillwaypb_test

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	spillwaypb "github.com/spillway/spillway/proto"
)

// The bytes of the gRPC message that lets the peer send five messages in all.
func Example() {
	frame, err := proto.Marshal(&spillwaypb.Frame{Kind: &spillwaypb.Frame_Limit{Limit: 5}})
	if err != nil {
		panic(err)
	}
	tag := protowire.AppendTag(nil, spillwaypb.FrameField, protowire.BytesType)
	fmt.Printf("% x\n", protowire.AppendBytes(tag, frame))
	// Output: c2 a3 09 02 08 05
}
