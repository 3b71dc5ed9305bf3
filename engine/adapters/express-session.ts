/** `settledb/express-session`, which `@fastify/session` takes too. */
import { callbackify } from 'node:util';
import session, { type SessionData } from 'express-session';
import { checkInteger } from '../api/arguments.js';
import type { Collection } from '../api/collection.js';
import { type OptionsCheck, optionsCheck } from '../api/option-names.js';
import type { AnyContent } from '../api/results.js';
import { Entries } from './entries.js';

export interface SettledbStoreOptions {
  /** Milliseconds that a session lasts after its last use, if its cookie has no end. Default one day. */
  ttl?: number;
  /** Has each change wait until it is on disk, so that no power cut undoes a logout. Default false. */
  durable?: boolean;
}

type Callback<Result> = (error: AnyContent, result?: Result) => void;
/** Each host has a type of its own for a session. */
interface Session {
  cookie: { expires?: Date | string | null };
  __fastifySessionMetadata?: { generation?: string };
}

const TTL_MS_DEFAULT: number = 86_400_000;
const checkOptions: OptionsCheck = optionsCheck('SettledbStore', { ttl: true, durable: true });

/** Keeps sessions in one collection. */
export class SettledbStore extends session.Store {
  readonly #entries: Entries<Session>;
  readonly #ttlMs: number;

  constructor(collection: Collection, options?: SettledbStoreOptions) {
    super();
    const { ttl = TTL_MS_DEFAULT, durable } = checkOptions(options);
    this.#ttlMs = checkInteger('ttl', ttl, 1, Number.MAX_SAFE_INTEGER);
    this.#entries = new Entries(collection, 'session', durable);
  }

  get(id: string, callback: Callback<AnyContent>): void {
    answer(async () => (await this.#entries.get(id)) ?? null, callback);
  }

  set(id: string, data: Session, callback?: Callback<void>): void {
    answer(async () => this.#entries.set(id, data, this.#endOf(data)), callback);
  }

  /** Another request may have changed the session since this one read it, so only the cookie is replaced. */
  override touch(id: string, data: Session, callback?: Callback<void>): void {
    const change = (stored: Session): Session => ({ ...stored, cookie: data.cookie });
    answer(async () => void (await this.#entries.renew(id, change, this.#endOf(data))), callback);
  }

  /** Fastify's way to save a session that it has read. It fails with the code ENOENT if that has since gone or been replaced. */
  compareAndSet(id: string, generation: string, data: Session, callback: Callback<void>): void {
    const change = (stored: Session): Session | undefined =>
      (stored.__fastifySessionMetadata?.generation ?? id) === generation ? data : undefined;
    answer(async () => {
      if (await this.#entries.renew(id, change, this.#endOf(data))) return;
      throw Object.assign(new Error('the session has gone or been replaced'), { code: 'ENOENT' });
    }, callback);
  }

  destroy(id: string, callback?: Callback<void>): void {
    answer(async () => void (await this.#entries.delete(id)), callback);
  }

  override all(callback: Callback<Record<string, SessionData>>): void {
    answer(async () => {
      const sessions: [string, Session][] = [];
      for await (const entry of this.#entries.all()) sessions.push(entry);
      return Object.fromEntries(sessions) as Record<string, SessionData>;
    }, callback);
  }

  override length(callback: Callback<number>): void {
    answer(async () => {
      let count = 0;
      for await (const _ of this.#entries.all()) count++;
      return count;
    }, callback);
  }

  override clear(callback?: Callback<void>): void {
    answer(() => this.#entries.clear(), callback);
  }

  #endOf({ cookie }: Session): number {
    return cookie?.expires ? new Date(cookie.expires).getTime() : Date.now() + this.#ttlMs;
  }
}

/** What a callback throws is then an uncaught exception, as with any callback, and it is never called twice. */
function answer<Result>(work: () => Promise<Result>, callback: Callback<Result> | undefined): void {
  callbackify(work)(callback ?? ((error) => error && process.emitWarning(error)));
}
