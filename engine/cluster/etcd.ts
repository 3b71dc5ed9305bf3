/**
 * etcd, through its JSON gateway. There, keys and values are base64, 64-bit numbers are strings,
 * and a field that is false or zero is left out.
 */
import type { IncomingMessage } from 'node:http';
import { createInterface } from 'node:readline';
import { setTimeout } from 'node:timers/promises';
import { EtcdError } from './errors.js';
import type { EtcdGateway } from './etcd-gateway.js';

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
  readonly gateway: EtcdGateway;
  readonly #prefix: string;
  readonly #range: { key: string; range_end: string };
  readonly #closing: AbortController = new AbortController();

  constructor(gateway: EtcdGateway, prefix: string) {
    this.gateway = gateway;
    this.#prefix = prefix;
    this.#range = { key: encode(prefix), range_end: encode(`${prefix.slice(0, -1)}0`) };
  }

  async list(): Promise<Listing> {
    const reply = await this.gateway.call<Range & { header: Header }>('kv/range', this.#range);
    return this.#listingOf(reply.header, reply);
  }

  /** For a command, which unlike a node tries each member of etcd once. A failure moves on to the next. */
  listFromAnyMember(tries: number = this.gateway.members): Promise<Listing> {
    return tries === 1 ? this.list() : this.list().catch(() => this.listFromAnyMember(tries - 1));
  }

  /** Makes all the changes if all the conditions hold. Either way it lists the keys as they then are. */
  async transact(
    conditions: readonly Condition[],
    puts: readonly Put[],
    removals: readonly string[] = [],
  ): Promise<Listing & { isDone: boolean }> {
    const list = { request_range: this.#range };
    const { header, succeeded, responses } = await this.gateway.call<{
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
    return (await this.gateway.call<{ ID: string }>('lease/grant', { TTL: seconds })).ID;
  }

  /** Gives etcd's revision, or undefined if the lease has ended. */
  async renew(lease: string): Promise<number | undefined> {
    const { result } = await this.gateway.call<{ result?: { header: Header; TTL?: string } }>(
      'lease/keepalive',
      { ID: lease },
    );
    if (result === undefined) throw new EtcdError('etcd could not renew the lease');
    return Number(result.TTL) > 0 ? Number(result.header.revision) : undefined;
  }

  async revoke(lease: string): Promise<void> {
    await this.gateway.call('lease/revoke', { ID: lease });
  }

  /** Gives etcd's revision after each change, and each time it has connected, until `close`. */
  async watch(onRevision: (revision: number) => void): Promise<void> {
    const { signal } = this.#closing;
    while (!signal.aborted) {
      let input: IncomingMessage | undefined;
      try {
        input = await this.gateway.stream('watch', { create_request: this.#range }, signal);
        for await (const line of createInterface({ input })) {
          const { result } = JSON.parse(line);
          // etcd refuses a watch whose token has expired, and leaves its stream open.
          if (result === undefined || result.canceled) break;
          onRevision(Number(result.header.revision));
        }
        // It logs in again, if that was the trouble.
        onRevision((await this.list()).revision);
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
}
