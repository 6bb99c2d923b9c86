"""A client and a server of grpc.testing.TestService, with no knowledge of
Spillway. programs_test.go describes the arguments."""

import json
import pathlib
import sys
from concurrent import futures

import grpc
from google.protobuf import descriptor_pb2, json_format, message_factory

SERVICE = "grpc.testing.TestService"

descriptors, command, *args = sys.argv[1:]
files = descriptor_pb2.FileDescriptorSet.FromString(pathlib.Path(descriptors).read_bytes()).file
classes = message_factory.GetMessages(files)
methods = {m.name: m for s in files[-1].service if s.name == "TestService" for m in s.method}


def describe(name):
    """Returns a method's kind, as in "unary_stream", and its two message classes."""
    m = methods[name]
    kind = "_".join("stream" if streams else "unary" for streams in (m.client_streaming, m.server_streaming))
    return kind, classes[m.input_type.lstrip(".")], classes[m.output_type.lstrip(".")]


def call(address, name, service_config):
    kind, request_class, reply_class = describe(name)
    requests = [json_format.ParseDict(r, request_class()) for r in json.load(sys.stdin)]
    result = {"code": "OK", "replies": []}
    options = [("grpc.service_config", service_config), ("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(address, options) as channel:
        method = getattr(channel, kind)(f"/{SERVICE}/{name}", request_class.SerializeToString, reply_class.FromString)
        try:
            replies = method(iter(requests) if kind.startswith("stream") else requests[0])
            for reply in replies if kind.endswith("stream") else [replies]:
                result["replies"].append(json_format.MessageToDict(reply))
        except grpc.RpcError as error:
            pushback = dict(error.trailing_metadata()).get("grpc-retry-pushback-ms")
            result.update(code=error.code().name, message=error.details(), pushback=pushback)
    json.dump(result, sys.stdout)


def serve():
    def require(content, context):
        return content or context.abort(grpc.StatusCode.INVALID_ARGUMENT, "a message with no content")

    def unary(request, _):
        return {"payload": {"body": bytes(request.response_size)}}

    def download(request, context):
        for asked in require(request.response_parameters, context):
            yield {"payload": {"body": bytes(asked.size)}}

    def upload(requests, context):
        return {"aggregated_payload_size": sum(len(require(r.payload.body, context)) for r in requests)}

    def chat(requests, context):
        for request in requests:
            yield from download(request, context)

    def handler(name, function):
        kind, request_class, reply_class = describe(name)
        return getattr(grpc, kind + "_rpc_method_handler")(
            function, request_class.FromString, lambda fields: reply_class(**fields).SerializeToString()
        )

    functions = {"UnaryCall": unary, "StreamingOutputCall": download, "StreamingInputCall": upload, "FullDuplexCall": chat}
    handlers = {name: handler(name, function) for name, function in functions.items()}
    server = grpc.server(futures.ThreadPoolExecutor(), [grpc.method_handlers_generic_handler(SERVICE, handlers)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    sys.stdin.read()
    server.stop(None)


{"call": call, "serve": serve}[command](*args)
