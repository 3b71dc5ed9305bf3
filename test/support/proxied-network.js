// Proxies on loopback, through which nodes reach etcd and each other. A node is known by its peer port.
import { once } from 'node:events';
import net from 'node:net';
import { plant } from './cluster.js';

export const ETCD = 'etcd';

export class ProxiedNetwork {
  #etcdPort;
  #nodes = new Set();
  #servers = [];
  #cuts = new Set();
  /** One for each direction of each connection. */
  #streams = new Set();

  constructor(etcd) {
    this.#etcdPort = Number(new URL(etcd.url).port);
  }

  /** Gives the flags and the imports that put a node behind the proxies. */
  async attach(node) {
    this.#nodes.add(node);
    const toEtcd = await this.#listen((socket) => this.#join(socket, node, ETCD, this.#etcdPort));
    const toPeers = await this.#listen((socket) => {
      socket.once('readable', () => {
        const port = socket.read(2)?.readUInt16BE();
        if (this.#nodes.has(port)) this.#join(socket, node, port, port);
        else socket.destroy();
      });
    });
    return {
      flags: ['--etcd', `http://127.0.0.1:${toEtcd}`, '--peer-port', `${node}`],
      imports: [`${plant('behind-proxy')}?${toPeers}`],
    };
  }

  /**
   * Holds back what passes wherever `isCut({ from, to, caller })`, with no word to either end. It gives
   * the way to heal that: what was held then arrives late, or with `resets` the connections end.
   */
  cut(isCut) {
    this.#cuts.add(isCut);
    return ({ resets }) => {
      this.#cuts.delete(isCut);
      for (const stream of this.#streams) {
        if (resets && isCut(stream.route)) stream.reset();
        else stream.deliver();
      }
    };
  }

  close() {
    for (const server of this.#servers) server.close();
    for (const stream of this.#streams) stream.reset();
  }

  async #listen(accept) {
    const server = net.createServer({ noDelay: true }, (socket) =>
      accept(socket.on('error', () => {})),
    );
    this.#servers.push(server);
    await once(server.listen(0, '127.0.0.1'), 'listening');
    return server.address().port;
  }

  #join(near, caller, callee, port) {
    const far = net.connect({ host: '127.0.0.1', port, noDelay: true }).on('error', () => {});
    this.#pass(near, far, { from: caller, to: callee, caller });
    this.#pass(far, near, { from: callee, to: caller, caller });
  }

  #pass(source, target, route) {
    const held = [];
    const deliver = () => {
      for (const isCut of this.#cuts) if (isCut(route)) return;
      for (const chunk of held.splice(0)) target.write(chunk);
      if (!source.closed) return;
      target.destroySoon();
      this.#streams.delete(stream);
    };
    const reset = () => {
      for (const socket of [source, target]) socket.destroy();
      this.#streams.delete(stream);
    };
    const stream = { route, deliver, reset };
    this.#streams.add(stream);
    source.on('close', deliver).on('data', (chunk) => {
      held.push(chunk);
      deliver();
    });
  }
}
