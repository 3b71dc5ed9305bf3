/**
 * The port on which nodes reach each other, to replicate a shard or to ask a question. Each side
 * first proves that it knows the secret, which comes from the login that all nodes share.
 */
import {
  createSecureContext,
  type ConnectionOptions,
  rootCertificates,
  type TlsOptions,
} from 'node:tls';
import { type Hello, malformed } from '../../format/replication.js';
import { ReplicationError } from '../../format/storage-errors.js';
import { typedError } from '../../wal/io/disk.js';
import { Channel } from '../replication/channel.js';
import { proveToCaller, proveToReplica, refuse } from '../replication/handshake.js';
import type { ReplicaStats } from '../replication/link.js';
import { Peer } from '../replication/peer.js';
import { listen, type Listening, tcpNetwork } from '../replication/tcp.js';
import type { Endpoint, Wire } from '../replication/wire.js';
import type { Credentials } from '../server/credentials.js';
import { ListenError } from '../server/listener.js';
import type { DocumentName } from '../server/protocol/transaction-requests.js';
import { hostAndPort } from '../server/topology.js';
import { nodeRuntime } from '../runtime/node-runtime.js';
import type { Store, StoreOptions } from '../store/index.js';
import { lendShard, PIN_QUESTION } from './backup/shard-transfer.js';
import type { ClusterSettings, Node, View } from './view.js';

const CONNECTIONS_MAX: number = 1024;
const ANSWER_MS_MAX: number = 2000;

export interface ActiveReport {
  shard: number;
  documents: number;
  replicas: (Pick<ReplicaStats, 'state' | 'lagRecords'> & { node: string })[];
}

export interface Report {
  diskBytes: number;
  cacheBytes: number;
  actives: ActiveReport[];
}

/** What one node may ask of another. */
export interface Answerer {
  report(): Promise<Report>;
  /** Resolves once its shards have the collections that etcd has now. */
  syncCatalog(): Promise<null>;
  /** Gives those of the shards that it has emptied. */
  flush(shards: number[]): Promise<number[]>;
  /** As `Backend.areUnstaged`. It rejects unless the node has the active copy of each document. */
  unstaged(asked: { attempt: string; documents: DocumentName[] }): Promise<boolean>;
}

export interface PeerHost {
  id: string;
  answerer: Answerer;
  /** Takes the channel over, or rejects. */
  admit(channel: Channel, hello: Hello): Promise<void>;
  /** Throws unless this node has the shard's active copy, and may serve. */
  activeStore(shard: number): Store;
}

type Addressee = Pick<Node, 'id' | 'host' | 'peerPort'> & Partial<Pick<Node, 'session'>>;

export class Peers {
  readonly #secret: string;
  readonly #tls: ConnectionOptions | undefined;
  /** Those that this node has opened, each with the session of the node at its other end. */
  readonly #wires: Map<Wire, number | undefined> = new Map();

  /** `trusted` is what certificates may be signed by, besides the authorities that Node knows. */
  constructor({ id, tls }: ClusterSettings, credentials: Credentials, trusted: string | undefined) {
    const ca = trusted === undefined ? undefined : [...rootCertificates, trusted];
    this.#secret = credentials.secretFor(`settledb cluster ${id}`);
    this.#tls = tls ? { secureContext: createSecureContext({ ca }) } : undefined;
  }

  listen(
    host: string,
    port: number,
    tls: TlsOptions | undefined,
    peerHost: PeerHost,
  ): Promise<Listening> {
    const accept = (wire: Wire): void => {
      const channel = new Channel(wire, nodeRuntime().clock);
      this.#receive(channel, peerHost).catch((error: unknown) =>
        refuse(channel, typedError(error)),
      );
    };
    return listen(host, port, tls, accept, () => undefined, CONNECTIONS_MAX).catch(
      (cause: Error) => {
        throw new ListenError(`cannot listen on ${host} port ${port}: ${cause.message}`, { cause });
      },
    );
  }

  /** The node's copy of whichever shard greets it. */
  peerAt(node: Node, options: StoreOptions): Peer {
    const spec = {
      address: hostAndPort(node.host, node.port),
      endpoint: this.#endpointOf(node),
      secret: this.#secretOf(node.id),
    };
    return new Peer(nodeRuntime(), { dial: () => this.#dial(node) }, spec, options);
  }

  /** A flush may take as long as its node keeps its lease. Other questions have two seconds. */
  async ask<Name extends keyof Answerer>(
    node: Addressee,
    ...question: [Name, ...Parameters<Answerer[Name]>]
  ): Promise<Awaited<ReturnType<Answerer[Name]>>> {
    const runtime = nodeRuntime();
    const channel = new Channel(this.#dial(node), runtime.clock);
    const cancelTimer = runtime.clock.after(
      question[0] === 'flush' ? Infinity : ANSWER_MS_MAX,
      () => channel.close(new ReplicationError(`no answer within ${ANSWER_MS_MAX} ms`)),
    );
    try {
      await proveToReplica(runtime, channel, this.#secretOf(node.id));
      channel.send({ question: { text: JSON.stringify(question) } });
      const { answer, refusal } = await channel.receive();
      if (answer !== undefined) return JSON.parse(answer.text);
      throw refusal ? new ReplicationError(refusal.message) : malformed('no answer');
    } finally {
      cancelTimer();
      channel.close(new ReplicationError('the question is answered'));
    }
  }

  /** For an exchange of several messages. The caller closes the channel. */
  async connect(node: Addressee): Promise<Channel> {
    const channel = new Channel(this.#dial(node), nodeRuntime().clock);
    try {
      await proveToReplica(nodeRuntime(), channel, this.#secretOf(node.id));
      return channel;
    } catch (error) {
      channel.close(error as Error);
      throw error;
    }
  }

  /** A node that hangs closes nothing, and whoever waited for it would wait on. */
  cutOffDeparted({ nodes }: View): void {
    const sessions = new Set([...nodes.values()].map(({ session }) => session));
    for (const [wire, session] of this.#wires)
      if (session !== undefined && !sessions.has(session)) wire.close();
  }

  async #receive(channel: Channel, { id, answerer, admit, activeStore }: PeerHost): Promise<void> {
    await proveToCaller(nodeRuntime(), channel, this.#secretOf(id));
    const { hello, question } = await channel.receive();
    if (hello !== undefined) return admit(channel, hello);
    const [name, detail] = JSON.parse(question?.text ?? '[]') as [keyof Answerer, never];
    if (name === PIN_QUESTION) return lendShard(channel, () => activeStore(Number(detail)));
    if (!Object.hasOwn(answerer, name)) throw malformed('a question that has no answer');
    channel.send({ answer: { text: JSON.stringify(await answerer[name](detail)) } });
    // Closing first could lose that message.
    await channel.receive();
  }

  /** A new node on the port of an old one must not pass for it, or its copies would count too soon. */
  #secretOf(id: string): string {
    return `${this.#secret} ${id}`;
  }

  #endpointOf({ host, peerPort }: Addressee): Endpoint {
    return { host, port: peerPort, tls: this.#tls };
  }

  #dial(node: Addressee): Wire {
    const wire = tcpNetwork.dial(this.#endpointOf(node));
    this.#wires.set(wire, node.session);
    return {
      ...wire,
      close: () => {
        this.#wires.delete(wire);
        wire.close();
      },
    };
  }
}
