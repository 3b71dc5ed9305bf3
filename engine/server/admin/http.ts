/** An HTTP request on its way to a route: the login, the path and the form. */
import type { IncomingMessage, ServerResponse } from 'node:http';
import { Status, statusOf } from '../protocol/status.js';
import type { Service } from '../service.js';
import { HttpError, type HttpReply, ROUTES } from './routes.js';

const FORM_BYTES_MAX: number = 16 * 1024;
const RETRYABLE: readonly Status[] = [Status.TemporaryFailure, Status.DurableWriteReCommitting];

/** It never rejects. */
export async function answerHttp(
  request: IncomingMessage,
  response: ServerResponse,
  service: Service,
): Promise<void> {
  const reply = await replyTo(request, service).catch((error: unknown): HttpReply => {
    if (!(error instanceof HttpError)) {
      return failure(RETRYABLE.includes(statusOf(error)) ? 503 : 500, service.explain(error));
    }
    return { ...failure(error.status, error.message), headers: error.headers };
  });
  const { status = 200, body, headers } = reply;
  const text = typeof body === 'string' ? body : JSON.stringify(body);
  response.writeHead(status, {
    'content-type': 'application/json',
    'content-length': Buffer.byteLength(text),
    'cache-control': 'no-store',
    'x-content-type-options': 'nosniff',
    ...headers,
  });
  response.end(text);
}

function failure(status: number, message: string): HttpReply {
  return { status, body: { errors: { _: message } } };
}

async function replyTo(request: IncomingMessage, service: Service): Promise<HttpReply> {
  const [path] = request.url!.split('?', 1) as [string];
  if (path !== '/health') checkLogin(request, service);
  const method = request.method === 'HEAD' ? 'GET' : request.method!;
  // A browser that has once logged in would send the password along with any other site's form.
  if (method !== 'GET' && request.headers.origin !== undefined) {
    throw new HttpError(403, 'changes are not taken from web pages');
  }
  const route = ROUTES.find(({ pattern }) => pattern.test(path));
  if (route === undefined) throw new HttpError(404, 'that path is not supported');
  const { bucket, scope = '', collection = '' } = namesIn(route.pattern, path);
  if (bucket !== undefined && bucket !== service.settings.bucketName) {
    throw new HttpError(404, `the only bucket here is "${service.settings.bucketName}"`);
  }
  const run = route.methods[method];
  if (run === undefined) {
    const allow = Object.keys(route.methods).join(', ');
    throw new HttpError(405, `${method} is not supported on that path`, { allow });
  }
  const host = request.socket.localAddress ?? service.settings.host;
  return run({ service, scope, collection, host, form: await formOf(request) });
}

function checkLogin({ headers }: IncomingMessage, { settings, counters }: Service): void {
  const [, encoded] = /^Basic +(\S+)$/i.exec(headers.authorization ?? '') ?? [];
  if (encoded !== undefined) {
    const [username, ...rest] = Buffer.from(encoded, 'base64').toString().split(':');
    if (settings.credentials.accepts(username!, rest.join(':'))) return;
    counters.failedLogins++;
  }
  throw new HttpError(401, 'wrong username or password', {
    'www-authenticate': 'Basic realm="settledb", charset="UTF-8"',
    connection: 'close',
  });
}

function namesIn(pattern: RegExp, path: string): Record<string, string | undefined> {
  const escaped = Object.entries(pattern.exec(path)!.groups ?? {});
  try {
    return Object.fromEntries(escaped.map(([part, name]) => [part, decodeURIComponent(name)]));
  } catch {
    throw new HttpError(400, 'the path has a malformed escape');
  }
}

function formOf(request: IncomingMessage): Promise<URLSearchParams> {
  return new Promise((resolve, reject) => {
    let text = '';
    request.setEncoding('latin1').on('data', (piece: string) => {
      if (text.length + piece.length <= FORM_BYTES_MAX) return void (text += piece);
      const reason = `a form may have at most ${FORM_BYTES_MAX} bytes`;
      reject(new HttpError(413, reason, { connection: 'close' }));
    });
    request.on('end', () => resolve(new URLSearchParams(text)));
    request.on('error', () => reject(new HttpError(400, 'the request was cut short')));
  });
}
