/** The reference model's idea of a store: a map of plain documents. */

/** `scope.collection/key`. With an empty key it stands for the collection itself. */
export type Key = string;

export interface Document {
  /** The stored bytes, one character each. */
  readonly body: string;
  readonly flags: number;
  /** Unix seconds, or 0 for never. */
  readonly expiry: number;
  /** Each attribute's JSON text. */
  readonly xattrs: Readonly<Record<string, string>>;
}

/** What the store said of a revision, as far as the call's result tells. */
export interface Stamp {
  cas: string;
  seqno?: number;
  vbucket?: number;
  uuid?: string;
}

export interface Revision {
  /** Undefined for a removal. */
  document: Document | undefined;
  stamp: Stamp | undefined;
}

/** What the key of a collection that exists holds. */
export const COLLECTION: Document = { body: '', flags: 0, expiry: 0, xattrs: {} };

export function collectionOf(key: Key): Key {
  return key.slice(0, key.indexOf('/') + 1);
}

export function splitKey(key: Key): { scope: string; collection: string; id: string } {
  const prefix = collectionOf(key);
  const [scope, collection] = prefix.slice(0, -1).split('.') as [string, string];
  return { scope, collection, id: key.slice(prefix.length) };
}

export function unlessExpired(document: Document | undefined, nowMs: number): Document | undefined {
  const hasExpired = document?.expiry && document.expiry < Math.floor(nowMs / 1000);
  return hasExpired ? undefined : document;
}

export function isSameDocument(a: Document | undefined, b: Document | undefined): boolean {
  if (a === undefined || b === undefined) return a === b;
  const names = Object.keys(a.xattrs);
  return (
    a.body === b.body &&
    a.flags === b.flags &&
    a.expiry === b.expiry &&
    names.length === Object.keys(b.xattrs).length &&
    names.every((name) => a.xattrs[name] === b.xattrs[name])
  );
}

export function describeRevision({ document, stamp }: Revision): string {
  if (document === undefined) return 'nothing';
  const { body, ...metadata } = document;
  const start = body.length > 48 ? `${body.slice(0, 48)}... (${body.length} bytes)` : body;
  return JSON.stringify({ body: start, ...metadata, cas: stamp?.cas, seqno: stamp?.seqno });
}

/** Thrown by an operation's effect: the store must refuse the call with one of these error codes. */
export class Refusal {
  readonly codes: readonly string[];

  constructor(...codes: string[]) {
    this.codes = codes;
  }
}

/** The model as one operation sees it. What it sets takes effect all together or not at all. */
export class Draft {
  readonly writes: Map<Key, Document | undefined> = new Map();
  readonly #documents: ReadonlyMap<Key, Document | undefined>;
  readonly #nowMs: number;

  constructor(documents: ReadonlyMap<Key, Document | undefined>, nowMs: number) {
    this.#documents = documents;
    this.#nowMs = nowMs;
  }

  get(key: Key): Document | undefined {
    const collection = collectionOf(key);
    if (collection !== key && this.get(collection) === undefined) {
      throw new Refusal('COLLECTION_NOT_FOUND');
    }
    return unlessExpired(
      (this.writes.has(key) ? this.writes : this.#documents).get(key),
      this.#nowMs,
    );
  }

  require(key: Key): Document {
    const document = this.get(key);
    if (document === undefined) throw new Refusal('DOCUMENT_NOT_FOUND');
    return document;
  }

  set(key: Key, document: Document | undefined): void {
    this.writes.set(key, document);
  }
}
