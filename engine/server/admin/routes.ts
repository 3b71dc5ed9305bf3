/** The part of Couchbase's REST API that concerns one bucket, and `/health` and `/metrics`. */
import { CouchbaseError } from '../../../format/errors.js';
import { invalid } from '../../api/arguments.js';
import type { CollectionManager, CollectionSettings } from '../../api/collection-manager.js';
import type { Service } from '../service.js';
import { describeBucket, describeNodes } from './descriptions.js';
import { metricsOf } from './metrics.js';

export interface Call {
  service: Service;
  /** From the path. */
  scope: string;
  collection: string;
  /** The address at which the client has reached this node. */
  host: string;
  form: URLSearchParams;
}

export interface HttpReply {
  status?: number;
  /** Anything but a string is sent as JSON. */
  body: object | string;
  headers?: Record<string, string>;
}

export class HttpError extends Error {
  readonly status: number;
  readonly headers: HttpReply['headers'];

  constructor(status: number, message: string, headers?: HttpReply['headers']) {
    super(message);
    this.status = status;
    this.headers = headers;
  }
}

interface Route {
  pattern: RegExp;
  methods: Record<string, (call: Call) => HttpReply | Promise<HttpReply>>;
}

const BUCKET: string = '/pools/default/buckets/:bucket';

export const ROUTES: readonly Route[] = [
  route('/health', { GET: health }),
  route('/metrics', {
    GET: ({ service }) => ({
      body: metricsOf(service),
      headers: { 'content-type': 'text/plain; version=0.0.4; charset=utf-8' },
    }),
  }),
  route('/pools/(?:default|nodes)', {
    GET: ({ service, host }) => ({
      body: { name: 'default', nodes: describeNodes(service, host) },
    }),
  }),
  route('/pools/default/buckets', {
    GET: async ({ service, host }) => ({ body: [await describeBucket(service, host)] }),
  }),
  route(BUCKET, {
    GET: async ({ service, host }) => ({ body: await describeBucket(service, host) }),
  }),
  route(`${BUCKET}/controller/doFlush`, { POST: flushIfEnabled }),
  route(`${BUCKET}/scopes`, {
    GET: ({ service }) => ({ body: service.manifest() }),
    POST: (call) =>
      change({ ...call, scope: nameIn(call) }, (manager) => manager.createScope(nameIn(call))),
  }),
  route(`${BUCKET}/scopes/:scope`, {
    DELETE: (call) => change(call, (manager) => manager.dropScope(call.scope)),
  }),
  route(`${BUCKET}/scopes/:scope/collections`, {
    POST: (call) =>
      change({ ...call, collection: nameIn(call) }, (manager) =>
        manager.createCollection(nameIn(call), call.scope, settingsIn(call)),
      ),
  }),
  route(`${BUCKET}/scopes/:scope/collections/:collection`, {
    PATCH: (call) =>
      change(call, (manager) =>
        manager.updateCollection(call.collection, call.scope, settingsIn(call)),
      ),
    DELETE: (call) =>
      change(call, (manager) => manager.dropCollection(call.collection, call.scope)),
  }),
];

function route(path: string, methods: Route['methods']): Route {
  return { pattern: new RegExp(`^${path.replace(/\/:(\w+)/g, '/(?<$1>[^/]+)')}/?$`), methods };
}

/** It needs no login, so it gives the state and not the error, which may name files. */
function health({ service }: Call): HttpReply {
  const state = service.backend.isServing ? service.backend.health() : 'no-lease';
  return { status: state === 'ok' || state === 'degraded' ? 200 : 503, body: { status: state } };
}

async function flushIfEnabled({ service }: Call): Promise<HttpReply> {
  if (!service.settings.enableFlush) throw new HttpError(400, 'Flush is disabled for the bucket');
  await service.backend.flush();
  return { body: {} };
}

function nameIn({ form }: Call): string {
  return form.get('name') ?? '';
}

function settingsIn({ form }: Call): CollectionSettings {
  const history = form.get('history') ?? 'false';
  if (history !== 'false') throw invalid('history', 'false, since none is kept', history);
  const seconds = form.get('maxTTL');
  if (seconds === null) return {};
  if (!/^-?\d+$/.test(seconds)) throw invalid('maxTTL', 'a number of seconds', seconds);
  return { maxExpiry: Number(seconds) };
}

async function change(
  call: Call,
  edit: (manager: CollectionManager) => Promise<void>,
): Promise<HttpReply> {
  const { service } = call;
  try {
    await edit(service.backend.collections());
  } catch (error) {
    throw error instanceof CouchbaseError ? inCouchbasesWords(error, call) : error;
  }
  return { body: { uid: service.manifest().uid } };
}

/** The SDK picks the class of its error by searching the reply for these phrases. */
function inCouchbasesWords(error: CouchbaseError, { scope, collection }: Call): Error {
  switch (error.code) {
    case 'SCOPE_EXISTS':
      return new HttpError(400, `Scope with name "${scope}" already exists`);
    case 'SCOPE_NOT_FOUND':
      return new HttpError(404, `Scope with name "${scope}" is not found`);
    case 'COLLECTION_EXISTS':
      return new HttpError(400, `Collection with name "${collection}" already exists`);
    case 'COLLECTION_NOT_FOUND':
      return new HttpError(404, `Collection with name "${collection}" is not found`);
    case 'QUOTA_LIMITED':
      return new HttpError(
        429,
        `Maximum number of collections has been reached for scope "${scope}": ${error.message}`,
      );
    case 'INVALID_ARGUMENT':
    case 'UNSUPPORTED_OPERATION':
      return new HttpError(400, error.message);
    default:
      return error;
  }
}
