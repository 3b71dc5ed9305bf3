/** Wires over TCP, with or without TLS. */
import { once } from 'node:events';
import net from 'node:net';
import tls from 'node:tls';
import type { Network, Wire } from './wire.js';

/** A replica has one peer. The rest is room for those that have yet to prove themselves. */
const CONNECTIONS_MAX: number = 64;
const TLS_HANDSHAKE_MS_MAX: number = 10_000;

export const tcpNetwork: Network = {
  dial({ host, port, tls: options }) {
    return wireOf(
      options === undefined ? net.connect({ host, port }) : tls.connect({ ...options, host, port }),
    );
  },
};

export interface Listening {
  address: net.AddressInfo;
  close(): void;
}

export async function listen(
  host: string,
  port: number,
  options: tls.TlsOptions | undefined,
  accept: (wire: Wire) => void,
  onTlsFailure: (error: Error) => void,
  connectionsMax: number = CONNECTIONS_MAX,
): Promise<Listening> {
  const onSocket = (socket: net.Socket): void => accept(wireOf(socket));
  const server =
    options === undefined
      ? net.createServer(onSocket)
      : tls
          .createServer({ handshakeTimeout: TLS_HANDSHAKE_MS_MAX, ...options }, onSocket)
          .on('tlsClientError', (error, socket) => {
            socket.destroy();
            onTlsFailure(readable(error));
          });
  server.maxConnections = connectionsMax;
  server.on('connection', (socket: net.Socket) => socket.unref());
  await once(server.listen(port, host), 'listening');
  // A failed accept, as when descriptors run out, costs that connection and no more.
  server.on('error', () => undefined);
  return { address: server.address() as net.AddressInfo, close: () => void server.close() };
}

function wireOf(socket: net.Socket): Wire {
  let failure: Error | undefined;
  socket.setNoDelay().unref();
  socket.on('error', (error) => (failure = readable(error)));
  return {
    listen(listener) {
      socket.on('data', (bytes: Buffer) => listener.data(bytes));
      socket.on('close', () => listener.closed(failure));
    },
    write: (bytes) => void socket.write(bytes),
    close: () => void socket.destroy(),
  };
}

/** Node gives no message for a host with several addresses, and OpenSSL's names its source files. */
function readable(cause: Error): Error {
  if (cause instanceof AggregateError)
    return new Error(cause.errors.map(({ message }: Error) => message).join('; '), { cause });
  const reason = /:SSL routines:[^:]*:([^:]+)/.exec(cause.message)?.[1];
  return reason === undefined ? cause : new Error(`TLS failed: ${reason}`, { cause });
}
