// A client and a server of grpc.testing.TestService, with no knowledge of
// Spillway. programs_test.go describes the arguments.
'use strict';

const fs = require('node:fs');
const grpc = require('@grpc/grpc-js');
const loader = require('@grpc/proto-loader');

const [descriptors, command, ...args] = process.argv.slice(2);
const service = loader.loadFileDescriptorSetFromBuffer(fs.readFileSync(descriptors), { bytes: String })['grpc.testing.TestService'];

function call(address, name, serviceConfig) {
  const Client = grpc.makeGenericClientConstructor(service);
  const client = new Client(address, grpc.credentials.createInsecure(), {
    'grpc.service_config': serviceConfig,
    'grpc.enable_http_proxy': 0,
  });
  const { requestStream, responseStream } = service[name];
  const requests = JSON.parse(fs.readFileSync(0));
  const replies = [];

  const stream = client[name](
    ...(requestStream ? [] : requests),
    ...(responseStream ? [] : [(error, reply) => error || replies.push(reply)]),
  );
  if (requestStream) {
    requests.forEach((request) => stream.write(request));
    stream.end();
  }
  stream.on('data', (reply) => replies.push(reply));
  stream.on('error', () => {}); // the status says it again
  stream.on('status', ({ code, details, metadata }) => {
    client.close();
    // The status can come before the last replies have been handed over.
    process.once('beforeExit', () => {
      const [pushback] = metadata.get('grpc-retry-pushback-ms');
      console.log(JSON.stringify({ code: grpc.status[code], message: details, pushback, replies }));
    });
  });
}

function serve() {
  const reply = (size) => ({ payload: { body: Buffer.alloc(size) } });
  const stray = { code: grpc.status.INVALID_ARGUMENT, details: 'a message with no content' };
  const answer = (stream, request) => {
    if (!request.response_parameters?.length) return stream.emit('error', stray);
    request.response_parameters.forEach(({ size }) => stream.write(reply(size)));
  };

  const server = new grpc.Server();
  server.addService(service, {
    UnaryCall: ({ request }, done) => done(null, reply(request.response_size)),
    StreamingOutputCall(stream) {
      answer(stream, stream.request);
      stream.end();
    },
    StreamingInputCall(stream, done) {
      let total = 0;
      stream.on('data', ({ payload }) => (payload ? (total += Buffer.byteLength(payload.body, 'base64')) : done(stray)));
      stream.on('end', () => done(null, { aggregated_payload_size: total }));
    },
    FullDuplexCall(stream) {
      stream.on('data', (request) => answer(stream, request));
      stream.on('end', () => stream.end());
    },
  });
  server.bindAsync('127.0.0.1:0', grpc.ServerCredentials.createInsecure(), (error, port) => {
    if (error) throw error;
    console.log(String(port));
  });
  process.stdin.on('end', () => process.exit()).resume();
}

({ call, serve })[command](...args);
