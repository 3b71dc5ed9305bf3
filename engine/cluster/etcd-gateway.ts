/** The way to etcd's JSON gateway: its members' addresses, TLS, and the login. */
import { once } from 'node:events';
import http from 'node:http';
import https from 'node:https';
import { text } from 'node:stream/consumers';
import { createSecureContext, type SecureContext } from 'node:tls';
import { InvalidArgumentError } from '../../format/errors.js';
import { invalid } from '../api/arguments.js';
import { isLoopback } from '../server/exposure.js';
import { EtcdError } from './errors.js';

/** Short enough to try another member of etcd before a lease runs out. */
const CALL_MS_MAX: number = 1500;
/** A token has expired, predates a change to etcd's users, or is missing now that etcd wants one. */
const NEEDS_LOGIN: RegExp = /invalid auth token|revision of auth store is old|user name is empty/;
const LOGINS_ARE_OFF: RegExp = /authentication is not enabled/;
const REMEDIES: readonly [symptom: RegExp, remedy: string][] = [
  [/user name is empty/, 'it needs a login: set SETTLEDB_ETCD_USERNAME and SETTLEDB_ETCD_PASSWORD'],
  [/authentication failed/, 'it refuses the name or the password of the login'],
  [/permission denied/, "its user may not read and write the cluster's keys under /settledb/"],
  [
    /CommonName of client/,
    'with logins enabled it refuses a client certificate that has a common name (CN): use one without',
  ],
  [
    /alert (?:bad certificate|certificate required|unknown ca)/,
    'it needs a client certificate that it trusts: see --etcd-cert and --etcd-key',
  ],
  [
    /self.signed certificate|unable to (?:verify the first|get local issuer) certificate/,
    'its certificate is not trusted: give the authority that signed it with --etcd-ca',
  ],
];

export interface EtcdSecurity {
  login?: { name: string; password: string };
  /** In PEM form. */
  tls?: { ca?: string; cert?: string; key?: string };
  /** Lets the login go over HTTP to an address that is not loopback. */
  allowPlainText?: boolean;
}

export class EtcdGateway {
  readonly #urls: readonly URL[];
  readonly #login: EtcdSecurity['login'];
  readonly #secureAgent: https.Agent;
  /** The member in use. A failure moves on to the next. */
  #place: number = 0;
  #token: string | undefined;
  #loggingIn: Promise<void> | undefined;

  /** `urls` are those of its members, with commas between them. */
  constructor(urls: string, security: EtcdSecurity) {
    // Before any message that shows an address, or the part of a password before a comma.
    if (urls.includes('@')) {
      throw new InvalidArgumentError(
        "etcd's address takes no credentials: set SETTLEDB_ETCD_USERNAME and SETTLEDB_ETCD_PASSWORD",
      );
    }
    this.#urls = urls.split(',').map((url) => checkUrl(url, security));
    this.#login = security.login;
    this.#secureAgent = new https.Agent({ keepAlive: true, secureContext: contextOf(security) });
  }

  get members(): number {
    return this.#urls.length;
  }

  /** It logs in when etcd asks for that. A call that etcd refuses for its token has had no effect. */
  async call<Reply>(path: string, body: object): Promise<Reply> {
    const place = this.#place;
    const url = this.#urls[place]!;
    const token = this.#token;
    try {
      return await this.#exchange<Reply>(url, `/v3/${path}`, body, token).catch(async (error) => {
        if (this.#login === undefined || !NEEDS_LOGIN.test(error.message)) throw error;
        if (this.#token === token) await (this.#loggingIn ??= this.#logIn(url));
        return this.#exchange<Reply>(url, `/v3/${path}`, body, this.#token);
      });
    } catch (cause) {
      this.#place = (place + 1) % this.#urls.length;
      throw new EtcdError(`etcd at ${url.origin}: ${reasonOf(cause as Error)}`, { cause });
    }
  }

  /** For a call whose reply goes on until `signal` ends it. */
  stream(path: string, body: object, signal: AbortSignal): Promise<http.IncomingMessage> {
    return this.#send(this.#urls[this.#place]!, `/v3/${path}`, body, this.#token, signal);
  }

  /** Of the members that answer, by their addresses. */
  async versions(): Promise<[address: string, version: string][]> {
    const answers = this.#urls.map((url) =>
      this.#exchange<{ etcdserver: string }>(url, '/version').then(
        ({ etcdserver }): [string, string][] => [[url.origin, etcdserver]],
        () => [],
      ),
    );
    return (await Promise.all(answers)).flat();
  }

  async #logIn(url: URL): Promise<void> {
    try {
      const reply = this.#exchange<{ token: string }>(url, '/v3/auth/authenticate', this.#login);
      this.#token = (await reply).token;
    } catch (error) {
      if (!LOGINS_ARE_OFF.test((error as Error).message)) throw error;
      this.#token = undefined;
    } finally {
      this.#loggingIn = undefined;
    }
  }

  async #exchange<Reply>(url: URL, path: string, body?: object, token?: string): Promise<Reply> {
    const signal = AbortSignal.timeout(CALL_MS_MAX);
    try {
      const response = await this.#send(url, path, body, token, signal);
      const reply = await text(response);
      // The failure of a call that is a stream comes with the status 200.
      if (response.statusCode === 200 && !reply.startsWith('{"error"')) return JSON.parse(reply);
      throw new Error(`HTTP ${response.statusCode}: ${reply.trim().slice(0, 200)}`);
    } catch (cause) {
      throw signal.aborted ? new Error(`no answer within ${CALL_MS_MAX} ms`, { cause }) : cause;
    }
  }

  /** Not `fetch`, which ends a watch that has been idle for five minutes. */
  async #send(
    url: URL,
    path: string,
    body: object | undefined,
    token: string | undefined,
    signal: AbortSignal,
  ): Promise<http.IncomingMessage> {
    const options = {
      method: body === undefined ? 'GET' : 'POST',
      // Without `accept`, etcd takes a call that has no token for one by the name in its own certificate.
      headers: { accept: 'application/json', ...(token && { authorization: token }) },
      signal,
    };
    const request =
      url.protocol === 'https:'
        ? https.request(new URL(path, url), { ...options, agent: this.#secureAgent })
        : http.request(new URL(path, url), options);
    // Once there is a response, that reports the same failure.
    request.on('error', () => undefined).end(JSON.stringify(body));
    return (await once(request, 'response'))[0];
  }
}

function reasonOf({ message, code }: NodeJS.ErrnoException): string | undefined {
  return REMEDIES.find(([symptom]) => symptom.test(message))?.[1] ?? (message || code);
}

function contextOf({ tls }: EtcdSecurity): SecureContext | undefined {
  try {
    return tls && createSecureContext(tls);
  } catch (cause) {
    throw new InvalidArgumentError(
      `the certificate or key for etcd cannot be used: ${(cause as Error).message}`,
      { cause },
    );
  }
}

function checkUrl(given: string, { login, tls, allowPlainText }: EtcdSecurity): URL {
  const url = URL.canParse(given) ? new URL(given) : undefined;
  if (url === undefined || !/^https?:$/.test(url.protocol) || url.href !== `${url.origin}/`)
    throw invalid("etcd's address", "such as 'http://127.0.0.1:2379'", given);
  if (url.protocol === 'https:') return url;
  if (tls !== undefined)
    throw new InvalidArgumentError(`a certificate is given for etcd, but ${given} is not https`);
  if (login === undefined || allowPlainText || isLoopback(url.hostname.replace(/^\[|]$/g, '')))
    return url;
  throw new InvalidArgumentError(
    `etcd's password would go to ${given} in plain text: use https, or allow that with --allow-plain-text`,
  );
}
