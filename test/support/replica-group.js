// An active store and its replicas in one process, on real files, joined by wires that can be held or cut.
import { cpSync, rmSync } from 'node:fs';
import { checkStoreOptions, openOn, promoteOn } from '../../dist/engine/api/open.js';
import { ReplicaNode } from '../../dist/engine/replication/replica-node.js';
import { wirePair } from '../../dist/engine/replication/wire.js';
import { nodeRuntime } from '../../dist/engine/runtime/node-runtime.js';
import { systemClock } from '../../dist/wal/io/clock.js';
import { nodeDisk } from '../../dist/wal/io/node-disk.js';
import { eventually, isPending } from './stall.js';
import { storePath } from './store.js';
import { copyOf } from './damage.js';

const SECRET = 'for tests';

/** Holds back whatever is passed through it while it is shut. */
class Valve {
  #held;

  get isShut() {
    return this.#held !== undefined;
  }

  shut() {
    this.#held ??= [];
  }

  open() {
    const held = this.#held ?? [];
    this.#held = undefined;
    for (const action of held) action();
  }

  pass(action) {
    if (this.#held === undefined) action();
    else this.#held.push(action);
  }
}

class Copy {
  dir = storePath();
  /** For the syncs of its log, and for what is sent to it. */
  syncs = new Valve();
  inbox = new Valve();
  node;
  bucket;

  constructor(port, options) {
    this.address = `settle://127.0.0.1:${port}`;
    this.options = options;
    const logs = new Set();
    const disk = {
      ...nodeDisk,
      open(path, mode) {
        const fd = nodeDisk.open(path, mode);
        if (path.endsWith('.log') && mode === 'write') logs.add(fd);
        else logs.delete(fd);
        return fd;
      },
      sync: (fd) =>
        logs.has(fd)
          ? new Promise((resolve) => this.syncs.pass(() => resolve(nodeDisk.sync(fd))))
          : nodeDisk.sync(fd),
    };
    this.runtime = { ...nodeRuntime(), disk };
  }

  serve() {
    const store = checkStoreOptions(this.options);
    this.node = new ReplicaNode(this.runtime, this.dir, { secret: SECRET, store });
  }

  async stop() {
    const { node, bucket } = this;
    this.node = this.bucket = undefined;
    this.syncs.open();
    this.inbox.open();
    await bucket?.close();
    await node?.close();
  }
}

export class Group {
  errors = [];

  /** The wires are in memory: the ports only tell the copies apart. */
  network = {
    dial: ({ port }) => {
      const [near, far] = wirePair(systemClock);
      const copy = this.copies[port - 1];
      if (copy.node === undefined) {
        far.listen({ data() {}, closed() {} });
        far.close();
      } else {
        copy.node.serve(far);
      }
      return { ...near, write: (bytes) => copy.inbox.pass(() => near.write(bytes)) };
    },
  };

  constructor(count, options) {
    const common = { cacheBytes: 1 << 16, ...options };
    this.copies = Array.from({ length: count }, (_, index) => new Copy(index + 1, common));
  }

  open(copy, options) {
    return this.#take(copy, openOn, options);
  }

  async promote(copy, options) {
    await copy.stop();
    return this.#take(copy, promoteOn, options);
  }

  /** Waits until the replicas that are served have everything. */
  settle() {
    const isSettled = ({ address, state, lagRecords }) =>
      this.copies.find((copy) => copy.address === address).node === undefined
        ? state === 'down'
        : state === 'live' && lagRecords === 0;
    return eventually(() => this.bucket.stats().replicas.every(isSettled), 'replicas are settled');
  }

  /**
   * Whether a write that has just been made is unsettled once it is in the log, and every sync and
   * every confirmation that no valve holds back has come. Nothing is then left that could settle it.
   */
  async holdsUp(write) {
    const active = this.copies.find(({ bucket }) => bucket === this.bucket);
    const { writtenBytes } = this.bucket.stats().log;
    const hasDoneAllItCan = ({ address, lagRecords, unpersistedRecords }) => {
      const { inbox, syncs } = this.copies.find((copy) => copy.address === address);
      return inbox.isShut || (lagRecords === 0 && (syncs.isShut || unpersistedRecords === 0));
    };
    await eventually(() => {
      const { log, persistence, replicas } = this.bucket.stats();
      const isSynced = active.syncs.isShut || persistence.unsyncedRecords === 0;
      return log.writtenBytes > writtenBytes && isSynced && replicas.every(hasDoneAllItCan);
    }, 'the copies stand still');
    return isPending(write);
  }

  async #take(copy, opener, options) {
    const replicas = this.copies.filter((other) => other !== copy).map(({ address }) => address);
    const onError = (error) => this.errors.push(error);
    const all = { ...copy.options, replicas, replicaSecret: SECRET, onError, ...options };
    this.bucket = copy.bucket = await opener(copy.runtime, copy.dir, all, this.network);
    this.docs = this.bucket.defaultCollection();
    return this.bucket;
  }
}

/** What a kill would leave of a copy now. */
export function crashImage({ dir }) {
  return copyOf(dir);
}

export async function restore(copy, image) {
  await copy.stop();
  rmSync(copy.dir, { recursive: true });
  cpSync(image, copy.dir, { recursive: true });
}

/** Runs `work(group, ...copies)` with the first copy active and the others its replicas. */
export async function inGroup(count, options, work) {
  const group = new Group(count, options);
  const [active, ...replicas] = group.copies;
  try {
    for (const replica of replicas) replica.serve();
    await group.open(active, { vbuckets: 4 });
    await work(group, ...group.copies);
  } finally {
    for (const { syncs, inbox } of group.copies) [syncs, inbox].forEach((valve) => valve.open());
    for (const copy of group.copies) await copy.stop();
  }
}
