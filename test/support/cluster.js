// A cluster of `settledb serve` processes on a real etcd.
import { execFile } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { crc32 } from 'node:zlib';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { EtcdError } from '../../dist/engine/cluster/errors.js';
import { clusterStatus } from '../../dist/engine/cluster/status.js';
import { BIN } from './cli.js';
import { endWithThis, eventually, freePort, startEtcd } from './etcd.js';
import { connectSdk, LOGIN, LOGIN_ENV, startServerWith, withStack } from './served.js';
import { range, storePath } from './store.js';

export const SHARDS = range(16);

export const vbucketOf = (key) => ((crc32(key) >>> 16) & 0x7fff) % 1024;

/** The first key that starts with `prefix` and belongs to the shard. */
export function keyIn(shard, prefix) {
  for (let count = 0; ; count++) {
    if (vbucketOf(`${prefix}:${count}`) >> 6 === shard) return `${prefix}:${count}`;
  }
}

/** Runs the command in a process of its own, with the nodes' login unless `env` is given. */
export function settledb(args, env = LOGIN_ENV) {
  return new Promise((resolve) => {
    const options = { env, timeout: 60_000, killSignal: 'SIGKILL' };
    const child = execFile(process.execPath, [BIN, ...args], options, (_, stdout, stderr) =>
      resolve({ code: child.exitCode, stdout, stderr }),
    );
  });
}

/** The URL of a module in programs/, to load into a node. */
export const plant = (name) => new URL(`programs/${name}.js`, import.meta.url).href;

/** Gives a function that lists the maps that a silent wire client has been pushed since. */
export function collectMaps({ socket }) {
  const chunks = [];
  socket.on('data', (chunk) => chunks.push(chunk));
  return () => {
    const maps = [];
    for (
      let rest = Buffer.concat(chunks);
      rest.length >= 24 && rest.length >= 24 + rest.readUInt32BE(8);
    ) {
      const end = 24 + rest.readUInt32BE(8);
      assert.equal([rest[0], rest[1], `${rest.subarray(40, 47)}`], [0x82, 0x01, 'default']);
      maps.push(JSON.parse(rest.subarray(47, end)));
      assert.is(Number(rest.readBigUInt64BE(32)), maps.at(-1).rev);
      rest = rest.subarray(end);
    }
    return maps;
  };
}

export class Cluster {
  /** Those that are running or paused. */
  nodes = [];
  log = [];
  isClosed = false;
  #clients = [];

  constructor(etcd, { name = randomUUID(), replicas = 1, flags = [], imports = [] } = {}) {
    this.etcd = etcd;
    this.name = name;
    this.flags = [
      '--etcd',
      etcd.url,
      '--cluster',
      this.name,
      ...(replicas === 'default' ? [] : ['--replicas', `${replicas}`]),
      ...flags,
    ];
    this.imports = imports;
  }

  /** A new node, or one that has stopped, with its folder, its ports, and its `own` flags and imports. */
  async start({ dir = storePath(), ports, own = { flags: [], imports: [] } } = {}) {
    ports ??= [await freePort(), await freePort()];
    const onLog = (line) =>
      this.log.push(`${(performance.now() / 1000).toFixed(1)} s, port ${ports[0]}: ${line}`);
    const imports = [...own.imports, ...this.imports];
    const flags = [
      ...this.flags,
      ...own.flags,
      '--port',
      `${ports[0]}`,
      '--admin-port',
      `${ports[1]}`,
    ];
    const server = await startServerWith({ imports, onLog }, dir, ...flags);
    const node = { ...server, dir, ports, own, id: / as node (\w+) /.exec(server.banner)[1] };
    endWithThis(node.child);
    this.nodes.push(node);
    void node.ended.then(() => (this.nodes = this.nodes.filter((each) => each !== node)));
    return node;
  }

  /** Starts that many nodes at once, and waits until they have their shares. */
  async grow(count, state) {
    const nodes = await Promise.all(range(count).map(() => this.start()));
    await this.settled(state);
    return nodes;
  }

  /** Ends the nodes' processes, and then their leases, which saves waiting for those to run out. */
  async kill(nodes = this.nodes) {
    await Promise.all(nodes.map((node) => node.stop('SIGKILL')));
    for (const { id } of nodes)
      await this.etcd.call('kv/deleterange', { key: `/settledb/${this.name}/nodes/${id}` });
  }

  /** Runs a subcommand of `settledb cluster` on this one. */
  command(name, ...args) {
    return settledb(['cluster', name, '--etcd', this.etcd.url, '--cluster', this.name, ...args]);
  }

  status(options) {
    return clusterStatus({ etcd: this.etcd.url, cluster: this.name, ...options });
  }

  /** The first status that passes `check`. */
  async reaches(what, check, ms) {
    let status;
    // On a busy disk etcd may be slow to answer once.
    const passes = () =>
      this.status().then(
        (latest) => check((status = latest)),
        (error) => (error instanceof EtcdError ? false : Promise.reject(error)),
      );
    await eventually(what, passes, ms).catch((error) => {
      throw new Error(`${error.message}: ${JSON.stringify(status)}`);
    });
    return status;
  }

  /** Every running node has its share, and nothing is on the move. */
  settled(state = 'ok', ms) {
    return this.reaches(
      `the cluster is ${state}`,
      (status) => {
        const shares = status.nodes.map(({ activeVBuckets }) => activeVBuckets);
        return (
          `${status.nodes.map(({ id }) => id).sort()}` ===
            `${this.nodes.map(({ id }) => id).sort()}` &&
          status.nodes.every((node) => node.state === 'up') &&
          status.shards.every((shard) => shard.state === state && shard.filling.length === 0) &&
          Math.max(...shares) - Math.min(...shares) <= 64
        );
      },
      ms,
    );
  }

  /** Closed with the cluster. */
  async connect(node = this.nodes[0], options) {
    const client = await connectSdk(node, options);
    this.#clients.push(client);
    const bucket = client.bucket('default');
    return { client, bucket, docs: bucket.defaultCollection() };
  }

  http(node, path, init) {
    const login = Buffer.from(`${LOGIN.username}:${LOGIN.password}`).toString('base64');
    return fetch(node.adminUrl + path, { ...init, headers: { authorization: `Basic ${login}` } });
  }

  async close() {
    this.isClosed = true;
    await Promise.all(this.#clients.map((client) => client.close()));
    await Promise.all(this.nodes.map((node) => node.stop('SIGKILL')));
  }
}

/** Runs `work(cluster)` on a cluster with no nodes yet. A failure comes with what the nodes printed last. */
export async function inCluster(etcd, options, work) {
  const cluster = new Cluster(etcd, options);
  try {
    return await work(cluster).catch(withStack);
  } catch (error) {
    console.log(cluster.log.slice(-Number(process.env.CLUSTER_LOG_LINES ?? 60)).join('\n'));
    throw error;
  } finally {
    await cluster.close();
  }
}

/** A suite with an etcd of its own. `onCluster(name, options, work)` adds a test to it. */
export async function clusterSuite(title) {
  const etcd = await startEtcd();
  const test = suite(title);
  test.after(etcd.stop);
  const onCluster = (name, options, work) => test(name, () => inCluster(etcd, options, work));
  return { test, etcd, onCluster };
}
