/** An owner's listening for buckets that attach. It keeps no process alive. */
import { randomUUID } from 'node:crypto';
import { rmSync } from 'node:fs';
import { createServer, type Socket } from 'node:net';
import { sleep } from '../../wal/io/clock.js';
import type { BucketContext, Guests } from '../api/bucket-context.js';
import { type Address, addressInFolder, ownersAddress } from './addresses.js';
import { Channel } from './channel.js';
import { admit } from './handshake.js';
import { Session } from './session.js';

const CONNECTIONS_MAX: number = 1024;
/** Connections that have yet to show who they are. A further one ends the oldest. */
const STRANGERS_MAX: number = 128;
/** How long `close` waits for attached buckets to finish with their locks, snapshots, updates and transactions. */
const HANDOVER_MS_MAX: number = 5000;
const HANDOVER_POLL_MS: number = 2;

/** The owners in this thread, which a call that blocks the thread has to ask directly. */
export const ownersHere: Map<string, BucketContext> = new Map();

/** Where no socket can be made, the store works as well, and nobody can attach. */
export async function listen(context: BucketContext, isShared: boolean): Promise<void> {
  const host = new Host(context);
  context.guests = host;
  await Promise.allSettled(
    (isShared ? [ownersAddress, addressInFolder] : [ownersAddress]).map((each) =>
      host.listenAt(each),
    ),
  );
}

class Host implements Guests {
  readonly #context: BucketContext;
  readonly #id: string = randomUUID();
  /** By the function that gave the address. */
  readonly #stops: Map<object, () => void> = new Map();
  #isClosing: boolean = false;
  readonly #strangers: Set<Channel> = new Set();
  readonly #sessions: Set<Session> = new Set();

  constructor(context: BucketContext) {
    this.#context = context;
    ownersHere.set(this.#id, context);
    // The address follows from the lock file.
    context.store.events.on('relocked', () => {
      if (!this.#isClosing) this.listenAt(ownersAddress).catch(() => undefined);
    });
  }

  get count(): number {
    return [...this.#sessions].filter(({ isBucket }) => isBucket).length;
  }

  async listenAt(addressOf: (folder: string) => Address | undefined): Promise<void> {
    const address = addressOf(this.#context.store.folder);
    if (address === undefined) return;
    const { path, name, isFile } = address;
    const server = createServer((socket) => void this.#greet(socket, name)).unref();
    this.#stops.get(addressOf)?.();
    this.#stops.set(addressOf, () => {
      server.close();
      address.release();
    });
    if (isFile) rmSync(path, { force: true });
    await new Promise((resolve) => {
      // A later error is a failed accept, which costs that connection and no more.
      server.on('listening', resolve).on('error', resolve);
      // A worker of `node:cluster` would otherwise have its primary listen for it.
      server.listen({ path, exclusive: true, writableAll: isFile, readableAll: isFile });
    });
  }

  async handOver(close: () => Promise<void>): Promise<void> {
    const { clock } = this.#context.store.runtime;
    // Before the folder is free, or this could remove the next owner's socket.
    for (const stop of this.#stops.values()) stop();
    this.#isClosing = true;
    for (const stranger of this.#strangers) stranger.close();
    const sessions = [...this.#sessions];
    for (const session of sessions) session.windDown();
    const deadline = clock.monotonic() + HANDOVER_MS_MAX;
    while (sessions.some(({ holdsAnything }) => holdsAnything) && clock.monotonic() < deadline)
      await sleep(clock, HANDOVER_POLL_MS);
    ownersHere.delete(this.#id);
    for (const session of sessions) session.stop();
    let isSynced = false;
    try {
      await close();
      isSynced = true;
    } finally {
      await Promise.all(sessions.map((session) => session.sayFarewell(isSynced)));
    }
  }

  async #greet(socket: Socket, address: string): Promise<void> {
    const { store } = this.#context;
    const channel = new Channel(socket);
    if (this.#sessions.size >= CONNECTIONS_MAX) return channel.close();
    if (this.#strangers.size >= STRANGERS_MAX) {
      const [oldest] = this.#strangers;
      this.#strangers.delete(oldest!);
      oldest!.close();
    }
    this.#strangers.add(channel);
    const welcome = {
      folder: store.folder,
      storeId: store.follower.version.storeId,
      ownerId: this.#id,
    };
    const terms = await admit(channel, address, welcome);
    this.#strangers.delete(channel);
    if (terms === undefined || channel.isClosed || this.#isClosing) return channel.close();
    const session: Session = new Session(channel, this.#context, terms, () =>
      this.#sessions.delete(session),
    );
    this.#sessions.add(session);
    session.start();
  }
}
