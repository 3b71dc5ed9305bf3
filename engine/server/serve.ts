/** The two ports of a server, from the first listen to the end of the drain. */
import http from 'node:http';
import https from 'node:https';
import net from 'node:net';
import tls from 'node:tls';
import { InvalidArgumentError } from '../../format/errors.js';
import { invalid } from '../api/arguments.js';
import { Bucket } from '../api/bucket.js';
import { answerHttp } from './admin/http.js';
import { LastResponses } from './admin/last-responses.js';
import { renewPledges } from './attempt-pledges.js';
import type { Backend } from './backend.js';
import { Connection, LOGIN_MS_MAX } from './connection.js';
import { Copy } from './copy.js';
import { Listener } from './listener.js';
import { checkServeOptions, type ServeOptions, type Settings } from './options.js';
import { Service } from './service.js';
import { SingleStore } from './single-store.js';
import { hostAndPort, type Ports } from './topology.js';

/** As long as the SDK waits for a durable write. */
const DRAIN_MS_MAX: number = 10_000;

export interface Server {
  readonly port: number;
  readonly adminPort: number;
  /** For the SDK's `connect`, such as `couchbase://127.0.0.1:11210`. */
  readonly connectionString: string;
  /** Such as `http://127.0.0.1:8091`. */
  readonly adminUrl: string;
  /**
   * Takes no more requests, answers those in flight, and closes both ports. The bucket stays open.
   * It may be called again.
   */
  close(): Promise<void>;
}

/** Serves an open bucket to the Couchbase SDKs, until the server or the bucket is closed. */
export async function serve(bucket: Bucket, options?: ServeOptions): Promise<Server> {
  if (!(bucket instanceof Bucket)) throw invalid('the bucket', 'what open resolved with', bucket);
  const checked = checkServeOptions(options);
  const copy = new Copy(bucket, { hidesReplicas: true });
  const { store } = copy;
  await renewPledges(store);
  const server = await startServer(checked, async (ports) => new SingleStore(copy, ports));
  const close = (): Promise<void> => {
    stopListening();
    return server.close();
  };
  const stopListening = store.events.on('closing', close);
  try {
    store.checkOpen();
  } catch (error) {
    await close();
    throw error;
  }
  return { ...server, close };
}

/** @internal `backendAt` is called once the ports are known. Nobody is served until it resolves. */
export async function startServer(
  settings: Settings,
  backendAt: (ports: Ports) => Promise<Backend>,
): Promise<Server> {
  const [dataServer, adminServer] = createServers(settings);
  const [data, admin] = [new Listener(dataServer), new Listener(adminServer)];
  const connections = new Set<Connection>();
  const responses = new LastResponses();
  let service: Service | undefined;
  let closing: Promise<void> | undefined;

  dataServer.on(settings.tls ? 'secureConnection' : 'connection', (socket: net.Socket) => {
    // A client that goes away is no failure of the server's.
    socket.on('error', () => undefined);
    if (service === undefined || closing !== undefined) return void socket.destroy();
    const connection = new Connection(socket, service);
    connections.add(connection);
    void connection.closed.then(() => connections.delete(connection));
  });
  dataServer.on('drop', () => service && service.counters.refusedConnections++);
  adminServer.on('request', (request: http.IncomingMessage, response: http.ServerResponse) => {
    if (service === undefined || closing !== undefined) return void response.writeHead(503).end();
    responses.note(request.socket, response);
    void answerHttp(request, response, service);
  });

  async function drain(): Promise<void> {
    for (const connection of connections) connection.drain();
    const finished = Promise.all([
      ...responses.sent(),
      ...[...connections].map(({ closed }) => closed),
    ]);
    const drained = new Promise((resolve) => {
      const timer = setTimeout(resolve, DRAIN_MS_MAX);
      void finished.then(resolve).then(() => clearTimeout(timer));
    });
    await Promise.all([data.close(drained), admin.close(drained)]);
  }
  const close = (): Promise<void> => (closing ??= drain());

  try {
    const port = await data.listen(settings, settings.port);
    const adminPort = await admin.listen(settings, settings.adminPort);
    service = new Service(await backendAt({ port, adminPort }), settings);
    service.backend.mapListeners.add(() => connections.forEach((each) => each.pushMap()));
    const secure = settings.tls ? 's' : '';
    return {
      port,
      adminPort,
      connectionString: `couchbase${secure}://${hostAndPort(settings.host, port)}`,
      adminUrl: `http${secure}://${hostAndPort(settings.host, adminPort)}`,
      close,
    };
  } catch (error) {
    await close();
    throw error;
  }
}

function createServers(settings: Settings): [data: net.Server, admin: http.Server] {
  const limits = { requestTimeout: LOGIN_MS_MAX, connectionsCheckingInterval: 1000 };
  if (settings.tls === undefined) {
    return [net.createServer(), http.createServer(limits).setTimeout(settings.idleTimeout)];
  }
  const secure = { handshakeTimeout: LOGIN_MS_MAX, ...settings.tls };
  try {
    const admin = https.createServer({ ...limits, ...secure }).setTimeout(settings.idleTimeout);
    return [tls.createServer(secure), admin];
  } catch (cause) {
    const reason = (cause as Error).message;
    throw new InvalidArgumentError(`the TLS certificate or key cannot be used: ${reason}`, {
      cause,
    });
  }
}
