/** Starts a node: checks it against its cluster, opens its ports, and joins. */
import { randomBytes } from 'node:crypto';
import { setTimeout } from 'node:timers/promises';
import { InvalidArgumentError } from '../../format/errors.js';
import { ReplicaRefusedError } from '../../format/storage-errors.js';
import { typedError } from '../../wal/io/disk.js';
import { checkFolder } from '../api/arguments.js';
import type { OpenOptions } from '../api/open.js';
import type { Settings } from '../server/options.js';
import { type Server, startServer } from '../server/serve.js';
import { hostAndPort } from '../server/topology.js';
import { DurabilityLevel } from '../store/index.js';
import { ClusterBackend } from './cluster-backend.js';
import { ClusterNode, type NodeParts } from './cluster-node.js';
import { progressByShard, reportWaitingShards, surveyCopies } from './copy-survey.js';
import { ClusterError } from './errors.js';
import { type Etcd, ETCD_RETRY_MS } from './etcd.js';
import { checkEtcdHasKeptUp } from './etcd-history.js';
import { leaseFaultWarnings } from './etcd-version.js';
import { checkNodeFolder, NodeFolder } from './node-folder.js';
import { Peers } from './peers.js';
import {
  type ChosenSettings,
  type ClusterAddress,
  createCluster,
  etcdOf,
  newSettings,
  Registry,
  viewOf,
} from './registry.js';
import { checkNodeStoreOptions, shardOptions, storeSettingsIn } from './shard-options.js';
import { upgradeCluster } from './upgrade.js';
import { type Node, shardNames, type View } from './view.js';

/** With two, a majority of the copies outlives a node, so durable writes need not wait for a rebuild. */
const DEFAULT_REPLICAS: number = 2;
/** etcd may be starting too. */
const ETCD_PATIENCE_MS: number = 5000;
const REPEAT_MS: number = 10_000;
const EVERY_ADDRESS: RegExp = /^[0.:]+$/;

export interface NodeOptions extends ClusterAddress {
  /** Default the cluster's. */
  replicas?: number;
  peerPort: number;
  /** Default the host that it listens on. */
  advertiseHost?: string;
  /** In PEM form. */
  trusted?: string;
  /** For all of the node's shards together. */
  store: OpenOptions;
  report(message: string): void;
}

export interface NodeServer extends Server {
  readonly id: string;
  /** Resolves with the reason, should the node be unable to go on. */
  readonly lost: Promise<Error>;
}

/** Its `close` first hands its shards over, and rejects in the end if any is left here. */
export async function serveNode(
  dir: string,
  settings: Settings,
  options: NodeOptions,
): Promise<NodeServer> {
  const path = checkFolder(dir);
  const host = options.advertiseHost ?? settings.host;
  if (host === '' || EVERY_ADDRESS.test(host)) {
    throw new InvalidArgumentError(
      `others cannot reach this node at "${host}": give its address with --advertise-host`,
    );
  }
  checkNodeStoreOptions(options.store);
  const etcd = etcdOf(options);
  const undo: (() => unknown)[] = [() => etcd.close()];
  const close = async (): Promise<void> => {
    while (undo.length > 0) await undo.pop()!();
  };
  try {
    const view = await findOrCreate(etcd, path, settings, options);
    const folder = await NodeFolder.claim(path, options.cluster, view.settings, options.store.mode);
    undo.push(folder.unlock);
    const registry = new Registry(etcd, view);
    const copies = await surveyCopies(folder, view.settings, options.report);
    // An earlier run may have had the folder until after the view was read.
    await registry.refresh();
    checkEtcdHasKeptUp(registry.view, copies, path);
    const peers = new Peers(view.settings, settings.credentials, options.trusted);
    let stop!: (reason: Error) => void;
    const lost = new Promise<Error>((resolve) => (stop = resolve));
    const parts: NodeParts = {
      registry,
      folder,
      peers,
      storeOptions: shardOptions(view.settings, options.store),
      reached: progressByShard(registry.view, folder, copies),
      report: withoutRepeats(options.report),
      stop,
    };
    const node = new ClusterNode(parts);
    const backend = new ClusterBackend(parts, node);
    registry.onLoss = stop;
    void lost.then(() => node.abandon());
    registry.onChange = (before) => {
      reportComingsAndGoings(before, parts);
      node.review();
      backend.review();
    };
    const peerServer = await peers.listen(settings.host, options.peerPort, settings.tls, backend);
    undo.push(peerServer.close, () => node.close());
    const own = { id: folder.id, host, peerPort: peerServer.address.port };
    if (view.settings.tls) await checkCertificate(peers, own);
    const others = [...view.nodes.values()].filter(
      (other) => other.host !== host || other.peerPort !== own.peerPort,
    );
    await checkLogin(peers, others);
    // Of nodes that start together, the first to join settles the login.
    const checkLatecomers = ({ session }: Node): Promise<void> =>
      checkLogin(
        peers,
        [...registry.view.nodes.values()].filter(
          (other) => other.session > view.revision && other.session < session,
        ),
      );
    const server = await startServer(settings, async (ports) => {
      const run = randomBytes(6).toString('hex');
      await node.start({ ...own, ...ports, run }, checkLatecomers);
      reportWaitingShards(registry.view, folder.id, options.report);
      return backend;
    });
    undo.push(server.close);
    void etcd.gateway.versions().then((each) => leaseFaultWarnings(each).forEach(parts.report));
    const leave = async (): Promise<void> => {
      const stranded = await node.leave().finally(close);
      if (stranded.length === 0) return;
      throw new ClusterError(`no other node could take over ${shardNames(stranded)}: keep ${path}`);
    };
    return { ...server, id: folder.id, lost, close: leave };
  } catch (error) {
    await close();
    throw typedError(error);
  }
}

async function findOrCreate(
  etcd: Etcd,
  path: string,
  settings: Settings,
  { cluster, replicas, store }: NodeOptions,
): Promise<View> {
  const deadline = performance.now() + ETCD_PATIENCE_MS;
  const list = (): ReturnType<Etcd['list']> =>
    etcd
      .list()
      .catch((error: unknown) =>
        performance.now() < deadline ? setTimeout(ETCD_RETRY_MS).then(list) : Promise.reject(error),
      );
  const found = viewOf(await list());
  checkNodeFolder(path, cluster, found?.settings);
  const chosen: ChosenSettings = {
    bucket: settings.bucketName,
    replicas: replicas ?? found?.settings.replicas ?? DEFAULT_REPLICAS,
    tls: settings.tls !== undefined,
    store: storeSettingsIn(store),
  };
  const view = found ?? (await createCluster(etcd, newSettings(chosen)));
  const [theirs, ours] = [
    flagsOf(view.settings),
    flagsOf({
      ...chosen,
      replicas: replicas ?? view.settings.replicas,
      store: { ...view.settings.store, ...chosen.store },
    }),
  ];
  const differences = theirs.flatMap((flag, place) =>
    flag === ours[place] ? [] : `${flag}, and this node has ${ours[place]}`,
  );
  if (differences.length === 0) return upgradeCluster(etcd, view);
  throw new InvalidArgumentError(
    `the cluster "${cluster}" was created with ${differences.join('; and with ')}`,
  );
}

function flagsOf({ replicas, bucket, tls, store = {} }: ChosenSettings): string[] {
  const { maxExpiry = 0, purgeInterval, durabilityLevel = DurabilityLevel.None } = store;
  return [
    `--replicas ${replicas}`,
    `--bucket ${bucket}`,
    tls ? 'TLS' : 'no TLS',
    `--max-expiry ${maxExpiry}`,
    purgeInterval === undefined ? 'no --purge-interval' : `--purge-interval ${purgeInterval}`,
    `--durability-level ${DurabilityLevel[durabilityLevel]}`,
  ];
}

/** A node that the others cannot talk to must not be given shards. */
async function checkCertificate(
  peers: Peers,
  own: Pick<Node, 'id' | 'host' | 'peerPort'>,
): Promise<void> {
  await peers.ask(own, 'report').catch((cause: Error) => {
    throw new ClusterError(
      `other nodes would not accept this one's certificate for ${own.host}: ${cause.message}`,
      { cause },
    );
  });
}

/** The earliest node that answers decides, since a later one may be about to be refused itself. */
async function checkLogin(peers: Peers, nodes: readonly Node[]): Promise<void> {
  const verdicts = await Promise.all(
    nodes.map((node) =>
      peers.ask(node, 'report').then(
        () => 'accepted',
        (error: unknown) => (error instanceof ReplicaRefusedError ? 'refused' : undefined),
      ),
    ),
  );
  if (verdicts.find((verdict) => verdict !== undefined) !== 'refused') return;
  throw new ClusterError(
    "the cluster's other nodes have another SETTLEDB_USERNAME or SETTLEDB_PASSWORD",
  );
}

function reportComingsAndGoings(
  before: View,
  { registry: { view }, folder, report }: NodeParts,
): void {
  for (const { id, host, port } of [...before.nodes.values(), ...view.nodes.values()]) {
    if (id === folder.id || before.nodes.has(id) === view.nodes.has(id)) continue;
    report(
      `node ${id} at ${hostAndPort(host, port)} has ${view.nodes.has(id) ? 'joined' : 'gone'}`,
    );
  }
}

/** What fails is tried again several times a second. */
function withoutRepeats(report: (message: string) => void): (message: string) => void {
  const recent = new Set<string>();
  return (message) => {
    if (recent.has(message)) return;
    recent.add(message);
    void setTimeout(REPEAT_MS, undefined, { ref: false }).then(() => recent.delete(message));
    report(message);
  };
}
