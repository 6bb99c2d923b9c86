version: v2
plugins:
  # At the version of the protobuf runtime in go.mod.
  - local: [go, run, google.golang.org/protobuf/cmd/protoc-gen-go]
    out: .
    opt: module=github.com/spillway/spillway
  - local: [go, run, google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2]
    out: .
    opt: module=github.com/spillway/spillway
