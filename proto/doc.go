// Package spillwaypb holds the control frames of the credit protocol, which
// docs/credit-protocol.md specifies. Only a port of the protocol, or a tool that
// reads it off the wire, needs them.
package spillwaypb

// FrameField is the field number under which a [Frame] travels. Protocol
// Buffers reserves it, so no message can declare it.
const FrameField = 19000
