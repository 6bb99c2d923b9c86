//go:build integration

package interop_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"
)

// A script is testdata's program in one language. Both take the same arguments:
//
//	DESCRIPTORS call ADDRESS METHOD SERVICE_CONFIG
//	DESCRIPTORS serve
//
// A call reads a JSON list of requests, and prints a [result]. A server prints
// its port, and runs until its input ends.
type script struct{ interpreter, file string }

var scripts = map[string]script{
	"node": {"node", "peer.js"},
	// Debian's python3-grpcio installs for this interpreter, whichever one PATH has first.
	"python": {"/usr/bin/python3", "peer.py"},
}

// A result is what a client saw of a call.
type result struct {
	Code     string // as in "UNAVAILABLE"
	Message  string
	Pushback string
	Replies  []json.RawMessage
}

// A caller makes a call from another program.
type caller interface {
	call(t *testing.T, address, method, serviceConfig string, requests []proto.Message) result
}

func (s script) command(t *testing.T, args ...string) *exec.Cmd {
	args = append([]string{filepath.Join("testdata", s.file), descriptors(t)}, args...)
	cmd := exec.CommandContext(t.Context(), s.interpreter, args...)
	cmd.Stderr = t.Output()
	return cmd
}

func (s script) call(t *testing.T, address, method, serviceConfig string, requests []proto.Message) (r result) {
	cmd := s.command(t, "call", address, method, serviceConfig)
	cmd.Stdin = strings.NewReader("[" + joinJSON(requests, ",") + "]")
	out, err := cmd.Output()
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(out, &r))
	return r
}

// serve starts the script's server until the test ends, and returns its address.
func (s script) serve(t *testing.T) string {
	cmd := s.command(t, "serve")
	_, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it
	port, err := bufio.NewReader(out).ReadString('\n')
	require.NoError(t, err)
	return "127.0.0.1:" + strings.TrimSpace(port)
}

// grpcurl finds the service by reflection, which so passes through the kit too.
// It has no retries.
type grpcurl struct{}

func (grpcurl) call(t *testing.T, address, method, _ string, requests []proto.Message) result {
	cmd := exec.CommandContext(t.Context(), "grpcurl", "-plaintext", "-connect-timeout", "300", "-v", "-d", "@", address, service+"/"+method)
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = strings.NewReader(joinJSON(requests, "\n")), &stderr
	out, err := cmd.Output()
	r := result{Code: "OK", Message: after(stderr.String(), "Message: "), Pushback: after(string(out), "grpc-retry-pushback-ms: ")}
	if err != nil {
		r.Code = strings.ToUpper(after(stderr.String(), "Code: "))
		require.NotEmpty(t, r.Code, "%v: %s", err, &stderr)
	}
	for _, text := range strings.Split(string(out), "Response contents:")[1:] {
		var reply json.RawMessage
		require.NoError(t, json.NewDecoder(strings.NewReader(text)).Decode(&reply))
		r.Replies = append(r.Replies, reply)
	}
	return r
}

// after returns the rest of the line that has label.
func after(text, label string) string {
	_, rest, _ := strings.Cut(text, label)
	line, _, _ := strings.Cut(rest, "\n")
	return line
}

func joinJSON(messages []proto.Message, separator string) string {
	texts := make([]string, len(messages))
	for i, m := range messages {
		texts[i] = protojson.MarshalOptions{UseProtoNames: true}.Format(m)
	}
	return strings.Join(texts, separator)
}

// descriptors writes the test service's descriptors to a file, and returns its path.
func descriptors(t *testing.T) string {
	file, set := testpb.File_grpc_testing_test_proto, &descriptorpb.FileDescriptorSet{}
	for i := range file.Imports().Len() {
		set.File = append(set.File, protodesc.ToFileDescriptorProto(file.Imports().Get(i)))
	}
	set.File = append(set.File, protodesc.ToFileDescriptorProto(file))
	encoded, err := proto.Marshal(set)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "descriptors")
	require.NoError(t, os.WriteFile(path, encoded, 0o600))
	return path
}
