/** A byte stream between two copies of a store, behind an interface so that the harness can stand in. */
import type { ConnectionOptions } from 'node:tls';
import type { Clock } from '../../wal/io/clock.js';

export interface WireListener {
  data(bytes: Buffer): void;
  /** Called at most once, and last. */
  closed(error: Error | undefined): void;
}

/** It never keeps the process alive. It does not push back either: the protocol bounds what is under way. */
export interface Wire {
  /** Called once, in the tick in which the wire is handed over or a microtask after it. */
  listen(listener: WireListener): void;
  /** Takes the bytes over. Bytes written before the connection is made wait for it. */
  write(bytes: Buffer): void;
  /** What has been written is still delivered, if that can be done at once. */
  close(): void;
}

export interface Endpoint {
  host: string;
  port: number;
  tls: ConnectionOptions | undefined;
}

export interface Network {
  /** A failure to connect shows as the wire closing. */
  dial(endpoint: Endpoint): Wire;
}

/** Two ends of a wire within the process. */
export function wirePair(clock: Clock): [Wire, Wire] {
  const listeners: (WireListener | undefined)[] = [];
  let isClosed = false;
  const endOf = (own: number): Wire => ({
    listen: (listener) => (listeners[own] = listener),
    write(bytes) {
      if (!isClosed) clock.nextTurn(() => listeners[1 - own]!.data(bytes));
    },
    close() {
      if (!isClosed) clock.nextTurn(() => listeners[1 - own]!.closed(undefined));
      isClosed = true;
    },
  });
  return [endOf(0), endOf(1)];
}
