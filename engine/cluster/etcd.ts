/**
 * etcd, through its JSON gateway. There, keys and values are base64, 64-bit numbers are strings,
 * and a field that is false or zero is left out.
 */
import { once } from 'node:events';
import http from 'node:http';
import https from 'node:https';
import { createInterface } from 'node:readline';
import { text } from 'node:stream/consumers';
import { setTimeout } from 'node:timers/promises';
import { InvalidArgumentError } from '../../format/errors.js';
import { invalid } from '../api/arguments.js';
import { EtcdError } from './errors.js';

/** Short enough to try another member of etcd before a lease runs out. */
const CALL_MS_MAX: number = 1500;
export const ETCD_RETRY_MS: number = 200;

export interface Entry {
  value: string;
  /** The revisions at which the key was created and last changed. */
  created: number;
  revision: number;
  lease: string | undefined;
}

/** All the keys under the prefix at one revision, by the rest of their names. */
export interface Listing {
  revision: number;
  entries: Map<string, Entry>;
}

/** A key that does not exist has 0 for both. */
export type Condition = { key: string } & ({ revision: number } | { created: number });

export interface Put {
  key: string;
  value: string;
  lease?: string;
}

interface Header {
  revision: string;
}

interface Range {
  kvs?: {
    key: string;
    value?: string;
    create_revision: string;
    mod_revision: string;
    lease?: string;
  }[];
}

const encode = (plain: string): string => Buffer.from(plain).toString('base64');
const decode = (base64: string = ''): string => Buffer.from(base64, 'base64').toString();

/** The part of etcd under one prefix, which ends with a slash. */
export class Etcd {
  readonly #urls: readonly URL[];
  readonly #prefix: string;
  readonly #range: { key: string; range_end: string };
  readonly #closing: AbortController = new AbortController();
  /** The member in use. A failure moves on to the next. */
  #place: number = 0;

  /** `urls` are those of its members, with commas between them. */
  constructor(urls: string, prefix: string) {
    this.#urls = urls.split(',').map(checkUrl);
    this.#prefix = prefix;
    this.#range = { key: encode(prefix), range_end: encode(`${prefix.slice(0, -1)}0`) };
  }

  async list(): Promise<Listing> {
    const reply = await this.#call<Range & { header: Header }>('kv/range', this.#range);
    return this.#listingOf(reply.header, reply);
  }

  /** Makes all the changes if all the conditions hold. Either way it lists the keys as they then are. */
  async transact(
    conditions: readonly Condition[],
    puts: readonly Put[],
    removals: readonly string[] = [],
  ): Promise<Listing & { isDone: boolean }> {
    const list = { request_range: this.#range };
    const { header, succeeded, responses } = await this.#call<{
      header: Header;
      succeeded?: true;
      responses: { response_range: Range }[];
    }>('kv/txn', {
      compare: conditions.map((condition) => ({
        key: encode(this.#prefix + condition.key),
        result: 'EQUAL',
        ...('created' in condition
          ? { target: 'CREATE', create_revision: `${condition.created}` }
          : { target: 'MOD', mod_revision: `${condition.revision}` }),
      })),
      success: [
        ...puts.map(({ key, value, lease }) => ({
          request_put: { key: encode(this.#prefix + key), value: encode(value), lease },
        })),
        ...removals.map((key) => ({ request_delete_range: { key: encode(this.#prefix + key) } })),
        list,
      ],
      failure: [list],
    });
    return {
      ...this.#listingOf(header, responses.at(-1)!.response_range),
      isDone: succeeded === true,
    };
  }

  /** etcd may give a longer lease than it is asked for, and never a shorter one. */
  async grant(seconds: number): Promise<string> {
    return (await this.#call<{ ID: string }>('lease/grant', { TTL: seconds })).ID;
  }

  /** Gives etcd's revision, or undefined if the lease has ended. */
  async renew(lease: string): Promise<number | undefined> {
    const { result } = await this.#call<{ result?: { header: Header; TTL?: string } }>(
      'lease/keepalive',
      { ID: lease },
    );
    // This call is a stream, whose failures come with the status 200.
    if (result === undefined) throw new EtcdError('etcd could not renew the lease');
    return Number(result.TTL) > 0 ? Number(result.header.revision) : undefined;
  }

  async revoke(lease: string): Promise<void> {
    await this.#call('lease/revoke', { ID: lease });
  }

  /** Gives etcd's revision after each change, and each time it has connected, until `close`. */
  async watch(onRevision: (revision: number) => void): Promise<void> {
    const { signal } = this.#closing;
    while (!signal.aborted) {
      let input: http.IncomingMessage | undefined;
      try {
        input = await this.#post(
          this.#urls[this.#place]!,
          'watch',
          { create_request: this.#range },
          signal,
        );
        for await (const line of createInterface({ input })) {
          onRevision(Number(JSON.parse(line).result.header.revision));
        }
      } catch {
        // The lease's renewals report an etcd that is down.
      }
      input?.destroy();
      await setTimeout(ETCD_RETRY_MS, undefined, { ref: false });
    }
  }

  close(): void {
    this.#closing.abort();
  }

  #listingOf(header: Header, { kvs = [] }: Range): Listing {
    const entries = kvs.map(
      ({ key, value, create_revision, mod_revision, lease }): [string, Entry] => [
        decode(key).slice(this.#prefix.length),
        {
          value: decode(value),
          created: Number(create_revision),
          revision: Number(mod_revision),
          lease,
        },
      ],
    );
    return { revision: Number(header.revision), entries: new Map(entries) };
  }

  async #call<Reply>(path: string, body: object): Promise<Reply> {
    const place = this.#place;
    const url = this.#urls[place]!;
    const signal = AbortSignal.timeout(CALL_MS_MAX);
    try {
      const response = await this.#post(url, path, body, signal);
      const reply = await text(response);
      if (response.statusCode === 200) return JSON.parse(reply);
      throw new Error(`HTTP ${response.statusCode}: ${reply.trim().slice(0, 200)}`);
    } catch (cause) {
      this.#place = (place + 1) % this.#urls.length;
      const { message, code } = cause as NodeJS.ErrnoException;
      const reason = signal.aborted ? `no answer within ${CALL_MS_MAX} ms` : message || code;
      throw new EtcdError(`etcd at ${url.origin}: ${reason}`, { cause });
    }
  }

  /** Not `fetch`, which ends a watch that has been idle for five minutes. */
  async #post(
    url: URL,
    path: string,
    body: object,
    signal: AbortSignal,
  ): Promise<http.IncomingMessage> {
    const request = (url.protocol === 'https:' ? https : http).request(
      new URL(`/v3/${path}`, url),
      { method: 'POST', signal },
    );
    // Once there is a response, that reports the same failure.
    request.on('error', () => undefined).end(JSON.stringify(body));
    return (await once(request, 'response'))[0];
  }
}

function checkUrl(given: string): URL {
  const url = URL.canParse(given) ? new URL(given) : undefined;
  if (url?.username || url?.password)
    throw new InvalidArgumentError("etcd's address takes no credentials");
  if (url !== undefined && /^https?:$/.test(url.protocol) && url.href === `${url.origin}/`)
    return url;
  throw invalid("etcd's address", "such as 'http://127.0.0.1:2379'", given);
}
