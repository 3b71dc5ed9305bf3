/** Another copy's folder or address, and how to reach it. */
import type { Hello, Position } from '../../format/replication.js';
import { type Clock, keepAlive } from '../../wal/io/clock.js';
import type { StoreOptions } from '../store/index.js';
import type { Runtime } from '../runtime/runtime.js';
import { Channel } from './channel.js';
import { introduce } from './handshake.js';
import { ReplicaNode } from './replica-node.js';
import { type Endpoint, type Network, type Wire, wirePair } from './wire.js';

export type PeerSpec = { address: string } & (
  { folder: string } | { endpoint: Endpoint; secret: string }
);

export class Peer {
  /** As the user gave it. */
  readonly address: string;
  readonly isFolder: boolean;
  readonly #runtime: Runtime;
  readonly #secret: string;
  readonly #dial: () => Wire;
  readonly #node: ReplicaNode | undefined;

  constructor(runtime: Runtime, network: Network, spec: PeerSpec, options: StoreOptions) {
    this.address = spec.address;
    this.isFolder = 'folder' in spec;
    this.#runtime = runtime;
    if ('folder' in spec) {
      const node = (this.#node = new ReplicaNode(runtime, spec.folder, {
        secret: '',
        store: options,
      }));
      this.#secret = '';
      this.#dial = () => {
        const [near, far] = wirePair(runtime.clock);
        node.serve(far);
        return near;
      };
    } else {
      this.#secret = spec.secret;
      this.#dial = () => network.dial(spec.endpoint);
    }
  }

  connect(): Channel {
    return new Channel(this.#dial(), this.#runtime.clock);
  }

  /** It fences the peer against every lower epoch. */
  greet(
    channel: Channel,
    { storeId, settings }: Pick<Hello, 'storeId' | 'settings'>,
    epoch: number,
    copies: number,
  ): Promise<Position> {
    const hello: Hello = { storeId, settings, epoch, copies };
    return introduce(this.#runtime, channel, this.#secret, hello);
  }

  async close(): Promise<void> {
    await this.#node?.close();
  }
}

/** Wires do not keep the process alive, so a caller who waits on one must. */
export async function keepingAlive<Result>(clock: Clock, work: Promise<Result>): Promise<Result> {
  const letGo = keepAlive(clock);
  try {
    return await work;
  } finally {
    letGo();
  }
}
