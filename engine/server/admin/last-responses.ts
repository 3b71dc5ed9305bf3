/** The responses that a stopping server waits for. A socket's go out in order, so its last will do. */
import type { ServerResponse } from 'node:http';
import type { Socket } from 'node:net';

export class LastResponses {
  readonly #bySocket: Map<Socket, ServerResponse> = new Map();

  note(socket: Socket, response: ServerResponse): void {
    if (!this.#bySocket.has(socket)) socket.once('close', () => this.#bySocket.delete(socket));
    this.#bySocket.set(socket, response);
  }

  /** One that is queued behind another never closes if its socket does. */
  sent(): Promise<void>[] {
    return [...this.#bySocket]
      .filter(([, response]) => !response.writableFinished)
      .map(
        ([socket, response]) =>
          new Promise((resolve) => {
            response.once('close', resolve);
            socket.once('close', () => resolve());
          }),
      );
  }
}
