// The soak's machines. Each has a folder and ports, and starts its node again whenever that ends.
import { setTimeout as sleep } from 'node:timers/promises';
import { eventually, freePort } from '../support/etcd.js';
import { faultyDiskFor } from '../support/faulty-disk.js';
import { storePath } from '../support/store.js';

export class Machine {
  /** Undefined while it is down. */
  node;
  starts = 0;
  /** The exit codes of nodes that nobody had told to stop. */
  crashes = [];
  #cluster;
  #place;
  #holds = 0;
  #starting;

  /** Without a `network`, its node has the real one, and the real disk. */
  static async start(cluster, network, name) {
    const [dir, ports, peerPort] = [
      storePath(),
      [await freePort(), await freePort()],
      await freePort(),
    ];
    const own = (await network?.attach(peerPort)) ?? { flags: [], imports: [] };
    if (network !== undefined) own.imports.unshift(faultyDiskFor(dir));
    const machine = new Machine(cluster, { dir, ports, own });
    await machine.#start();
    return Object.assign(machine, {
      name: `node ${name} (port ${ports[0]})`,
      dir,
      port: ports[0],
      peerPort,
    });
  }

  constructor(cluster, place) {
    this.#cluster = cluster;
    this.#place = place;
  }

  /** Ends its node, and gives the exit code, and the way to let it start again. */
  async stop(signal) {
    this.#holds++;
    await this.#starting?.catch(() => undefined);
    const { node } = this;
    if (node !== undefined) node.wasStopped = true;
    return { code: await node?.stop(signal), release: () => void this.#holds-- };
  }

  async #start() {
    const node = await this.#cluster.start(this.#place);
    this.node = node;
    this.id = node.id;
    this.starts++;
    void node.ended.then((code) => {
      if (code !== 'SIGKILL' && !node.wasStopped) this.crashes.push(code);
      this.node = undefined;
      return this.#restart();
    });
  }

  /** It fails for as long as etcd is out of reach. */
  async #restart() {
    while (!this.#cluster.isClosed) {
      if (this.#holds === 0) {
        this.#starting = this.#start();
        if (
          await this.#starting.then(
            () => true,
            () => false,
          )
        )
          return;
      }
      await sleep(100);
    }
  }
}

export const allRunning = (machines) =>
  eventually('every node runs', () => machines.every(({ node }) => node !== undefined));
