/** Calls on whole documents. */
import type { InsertOptions } from '../../../engine/api/options.js';
import { PrefixScan } from '../../../engine/api/scan-types.js';
import { locate, readRevision, verbatim } from '../model/contents.js';
import { type Draft, type Key, Refusal } from '../model/documents.js';
import {
  ALL_KEYS,
  bodyOf,
  contentOf,
  type Dice,
  DOCUMENT_KEYS,
  expiryOption,
  flagsOf,
  MAIN,
  type Value,
} from './dice.js';
import { type Operation, operation } from './operation.js';

const SCANNED_PREFIX: Key = `${MAIN}doc:`;
const SCANNED_KEYS: readonly Key[] = DOCUMENT_KEYS.filter((key) => key.startsWith(SCANNED_PREFIX));

export interface OneKey {
  keys: [Key];
}

export function anyKey(dice: Dice): OneKey {
  return { keys: [dice.random.pick(ALL_KEYS)] };
}

export function keyAndValue(dice: Dice): OneKey & { value: Value } {
  const key = dice.key();
  return { keys: [key], value: dice.value(key) };
}

export function optionsFor(value: Value): InsertOptions {
  const transcoder = value.form === 'object' ? undefined : verbatim(flagsOf(value));
  return { transcoder, expiry: expiryOption(value.expiry) };
}

/** The effect of each call that stores a whole body. */
export function put(
  draft: Draft,
  method: 'insert' | 'upsert' | 'replace',
  key: Key,
  value: Value,
): void {
  const old = method === 'replace' ? draft.require(key) : draft.get(key);
  if (method === 'insert' && old !== undefined) throw new Refusal('DOCUMENT_EXISTS');
  const { expiry } = value;
  draft.set(key, { body: bodyOf(value), flags: flagsOf(value), expiry, xattrs: old?.xattrs ?? {} });
}

export function erase(draft: Draft, key: Key): void {
  draft.require(key);
  draft.set(key, undefined);
}

function wholeWrite(method: 'insert' | 'upsert' | 'replace', weight: number): Operation {
  return operation({
    weight,
    queues: true,
    generate: keyAndValue,
    async perform(bucket, { keys: [key], value }, options, { countIfPooled }) {
      const [collection, id] = locate(bucket, key);
      const all = { ...options, ...optionsFor(value) };
      const writing = countIfPooled('pooledOverwrites', () =>
        collection[method](id, contentOf(value), all),
      );
      return { results: [await writing] };
    },
    effect: (draft, { keys: [key], value }) => put(draft, method, key, value),
  });
}

export const DOCUMENT_OPERATIONS: Record<string, Operation> = {
  upsert: wholeWrite('upsert', 30),
  insert: wholeWrite('insert', 6),
  replace: wholeWrite('replace', 6),

  remove: operation({
    weight: 10,
    queues: true,
    generate: anyKey,
    async perform(bucket, { keys: [key] }, options) {
      const [collection, id] = locate(bucket, key);
      return { results: [await collection.remove(id, options)] };
    },
    effect: (draft, { keys: [key] }) => erase(draft, key),
  }),

  compareAndSwap: operation({
    weight: 4,
    generate: keyAndValue,
    async perform(bucket, { keys: [key], value }, options) {
      const [collection, id] = locate(bucket, key);
      const { cas } = await collection.get(id);
      const all = { ...options, ...optionsFor(value), cas };
      return { results: [await collection.replace(id, contentOf(value), all)] };
    },
    effect: (draft, { keys: [key], value }) => put(draft, 'replace', key, value),
  }),

  read: operation({
    weight: 10,
    generate: anyKey,
    perform: async (bucket, { keys: [key] }, _options, { countIfPooled }) => ({
      value: (await countIfPooled('pooledReads', () => readRevision(bucket, key))).document,
    }),
    effect: (draft, { keys: [key] }) => draft.get(key),
  }),

  /** A document that is encoded by shape is decoded without ever being text. */
  readJson: operation({
    weight: 4,
    generate: (dice): OneKey => ({ keys: [dice.key()] }),
    async perform(bucket, { keys: [key] }) {
      const [collection, id] = locate(bucket, key);
      const { content } = await collection.get(id);
      const bytes = Buffer.isBuffer(content) ? content : Buffer.from(JSON.stringify(content));
      return { value: bytes.toString('latin1') };
    },
    effect: (draft, { keys: [key] }) => draft.require(key).body,
  }),

  /** The other keys go on changing meanwhile, and checkpoints and merges replace the runs. */
  scan: operation({
    weight: 4,
    generate: (dice) => ({ keys: SCANNED_KEYS, idsOnly: dice.random.chance(0.5) }),
    async perform(bucket, { idsOnly }) {
      const [collection, prefix] = locate(bucket, SCANNED_PREFIX);
      const options = { idsOnly, transcoder: verbatim(0) };
      const results = await collection.scan(new PrefixScan(prefix), options);
      return { value: results.map(({ id, content }) => [MAIN + id, content ?? null]) };
    },
    effect: (draft, { keys, idsOnly }) =>
      keys.flatMap((key) => {
        const document = draft.get(key);
        return document === undefined ? [] : [[key, idsOnly ? null : document.body]];
      }),
  }),
};
