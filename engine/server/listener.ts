/** One listening port, and the sockets that it has accepted. */
import { once } from 'node:events';
import type { AddressInfo, Server, Socket } from 'node:net';
import { CouchbaseError } from '../../format/errors.js';
import type { Settings } from './options.js';
import type { ErrorCode } from '../../format/error-codes.js';

/** A port cannot be listened on. `cause` is the system's error. */
export class ListenError extends CouchbaseError {
  override readonly code: ErrorCode = 'LISTEN';
}

export class Listener {
  readonly #server: Server;
  /** Those too that are still in their TLS handshake. */
  readonly #sockets: Set<Socket> = new Set();

  constructor(server: Server) {
    this.#server = server;
    server.on('connection', (socket: Socket) => {
      this.#sockets.add(socket.once('close', () => this.#sockets.delete(socket)));
    });
    server.on('tlsClientError', (_, socket: Socket) => socket.destroy());
  }

  /** Returns the port that it got. */
  async listen({ host, maxConnections }: Settings, port: number): Promise<number> {
    const server = this.#server;
    server.maxConnections = maxConnections;
    await once(server.listen(port, host), 'listening').catch((cause: Error) => {
      throw new ListenError(`cannot listen on ${host} port ${port}: ${cause.message}`, { cause });
    });
    // A failed accept, as when descriptors run out, costs that connection and no more.
    server.on('error', () => undefined);
    return (server.address() as AddressInfo).port;
  }

  /** Takes no more connections, and once `drained` has settled, cuts those that are left. */
  async close(drained?: Promise<unknown>): Promise<void> {
    const closed = new Promise((resolve) => this.#server.close(resolve));
    await drained;
    for (const socket of this.#sockets) socket.destroy();
    await closed;
  }
}
